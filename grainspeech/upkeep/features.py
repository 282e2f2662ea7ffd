"""Features for a whole corpus: storing them, and their global statistics."""

import functools
import secrets
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from grainspeech.audio.resample import resample_within
from grainspeech.audio.samples import Signal
from grainspeech.batching.buckets import Buckets
from grainspeech.corpus.corpus import Corpus, view_of
from grainspeech.errors import BadEntryError, GrainspeechError
from grainspeech.features.base import FrontEnd
from grainspeech.features.normalize import GlobalNormalize
from grainspeech.features.own import Extractor
from grainspeech.fields.features import Features
from grainspeech.loading.batches import Batches, HostRows
from grainspeech.loading.prefetch import Prefetcher, default_threads
from grainspeech.options import Count, Name, Natural, checked
from grainspeech.store.store import Store
from grainspeech.upkeep.extend import Computation, add_array

_TASK_SECONDS = 4 * 3600
_BATCH_SECONDS = 200


def _compute(
    source: FrontEnd | Extractor, dtype: str, channel: int | None, signal: Signal, rate: int
) -> tuple[NDArray[Any], float]:
    if channel is not None and channel >= signal.shape[1]:
        raise BadEntryError(f"there is no channel {channel} in audio with {signal.shape[1]} (they count from 0)")
    mono = signal.mean(axis=1) if channel is None else signal[:, channel]
    if isinstance(source, Extractor):
        values, frame_rate = source.extract(mono, rate), rate / int(source.hop(rate))
    else:
        mono = resample_within(mono, rate, source.framing.rate)
        features, counts = source.for_storage(mono)
        values, frame_rate = features[0, : counts[0]], source.framing.rate / source.framing.hop
    with np.errstate(over="ignore"):  # reported with the example
        return values.astype(dtype), frame_rate


@checked
def add_features(
    corpus: str | Path,
    source: FrontEnd | Extractor,
    *,
    name: Name = "features",
    dtype: Literal["float32", "float16"] = "float32",
    channel: Natural | None = None,
    overwrite: bool = False,
    workers: Count | None = None,
    progress: bool | None = None,
) -> int:
    """Stores features in a corpus folder, for `Features(name)`, and returns the number of examples.

    The audio and its checkpoints are untouched. If it is interrupted, the same call continues, except
    with an `Extractor`.

    Args:
      source: A front end, to whose rate the audio is resampled, or an `Extractor`.
      channel: The one to use. By default several are averaged.
      overwrite: Replace an array of that name.
    """
    if name in Store(corpus).streams and not overwrite:
        raise GrainspeechError(f"{corpus} already has the array {name!r}. Pass --overwrite, or another --name.")
    # Nothing tells that a function is still the same, so its work is never continued.
    identity = f"{source!r} {dtype} {channel} {secrets.token_hex() if isinstance(source, Extractor) else ''}"
    computation = Computation(name, identity, functools.partial(_compute, source, dtype, channel), _TASK_SECONDS)
    if not (count := add_array(corpus, computation, True, workers, progress)):
        raise GrainspeechError(f"{corpus} has no audio to compute features from.")
    return count


@checked
def feature_stats(corpus: Corpus, features: Features, *, progress: bool | None = None) -> GlobalNormalize:
    """The mean and standard deviation of each bin, over every valid frame that the field gives."""
    view, key = view_of(corpus), features.key
    longest = float((view.lengths["frames"] / view.lengths["rate"]).max(initial=0)) if len(view) else 0
    batches = Batches(view, Buckets(max(_BATCH_SECONDS, 2 * longest), shapes=32), [features], 0, False, False)

    def sums(step: int, checkpoint: Any) -> tuple[int, Any, Any]:
        batch = batches.load(step, HostRows(), checkpoint)
        values, lengths = batch[key], batch[f"{key}_lengths"] * batch["valid"]
        places = np.arange(values.shape[1])[:: -1 if features.pad_side == "left" else 1]
        frames = values[places < lengths[:, None]].astype(np.float64)
        return len(frames), frames.sum(axis=0), np.square(frames).sum(axis=0)

    count, total, squares = 0, 0, 0
    steps = Prefetcher(sums, 0, batches.plan.steps, default_threads(), default_threads() + 2)
    for more in tqdm(steps, "Measuring", batches.plan.steps, False, disable=None if progress is None else not progress):
        count, total, squares = count + more[0], total + more[1], squares + more[2]
    if not count or np.ndim(total) != 1:
        raise GrainspeechError(f"{features.describe()} gives no frames of bins for {view.stores}.")
    mean = np.divide(total, count)
    return GlobalNormalize(mean.tolist(), np.sqrt(np.maximum(squares / count - mean**2, 0)).tolist())
