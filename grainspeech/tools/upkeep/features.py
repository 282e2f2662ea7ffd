"""Features for a whole corpus: storing them, and their global statistics."""

import functools
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from grainspeech.audio.samples import count_channels
from grainspeech.base.errors import BadEntryError, GrainspeechError
from grainspeech.base.options import Count, Name, Natural, checked
from grainspeech.batching.buckets import Buckets
from grainspeech.conversion.arrays import storable
from grainspeech.corpus.corpus import Corpus, view_of
from grainspeech.corpus.mix import MixView
from grainspeech.corpus.views.view import View
from grainspeech.features.base import FrontEnd
from grainspeech.features.extractor import Extractor
from grainspeech.features.normalize import GlobalNormalize
from grainspeech.fields.signals.features import Features
from grainspeech.loading.batches import Batches, HostRows
from grainspeech.loading.prefetch import Prefetcher, default_threads
from grainspeech.store.store import Store
from grainspeech.tools.upkeep.extend import Computation, OpenAudio, add_array

_TASK_SECONDS = 4 * 3600
_BATCH_SECONDS = 200


def _compute(
    source: FrontEnd | Extractor, dtype: str, channel: int | None, open_audio: OpenAudio
) -> tuple[Iterable[NDArray[Any]], float]:
    rate = None if isinstance(source, Extractor) else source.framing.rate
    channels = 1 if channel is None else (channel,)
    audio = open_audio(rate, channels)
    count_channels(audio.stored_channels, channels)
    if isinstance(source, FrontEnd):
        parts = source.for_storage(lambda start, samples: audio.read(start, samples, clip=True)[:, 0], len(audio))
        return (_as_stored(part, dtype) for part in parts), source.framing.rate / source.framing.hop
    mono = np.empty(len(audio), np.float32)
    done = 0
    for part in audio.parts():
        mono[done : done + len(part)] = part[:, 0]
        done = done + len(part)
    return [_as_stored(source.extract(mono, audio.rate), dtype)], audio.rate / int(source.hop(audio.rate))


def _as_stored(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    if values.dtype.kind in "iub":
        return storable(values)
    with np.errstate(over="ignore"):  # reported with the example
        stored = values.astype(np.float32).astype(dtype)
    if dtype == "float16" and (values == np.rint(values)).all() and (stored != values).any():
        raise BadEntryError(
            "its values are whole numbers, such as token ids, and float16 would change those above 2,048. "
            "Return an integer array, or use float32"
        )
    return stored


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
      dtype: Of floats. An `Extractor`'s integers stay integers.
      channel: The one to use. By default several are averaged.
      overwrite: Replace an array of that name.

    >>> gs.add_features("corpora/train", gs.features.Fbank(num_filters=40), name="fbank", workers=1)
    40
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
    """The mean and standard deviation of each bin, over every valid frame that the field gives.

    The examples of a Mix count as often as its first weights draw them.

    >>> len(gs.feature_stats(corpus, gs.Features(gs.features.Fbank(num_filters=40))).mean)
    40
    """
    view = view_of(corpus)
    parts = zip(view.parts, view.chances[0], strict=True) if isinstance(view, MixView) else [(view, 1.0)]
    weighted = [_sums(part, features, progress) * chance / len(part) for part, chance in parts if chance]
    count, total, squares = np.sum(weighted, axis=0)
    mean = total / count
    return GlobalNormalize(mean.tolist(), np.sqrt(np.maximum(squares / count - mean**2, 0)).tolist())


def _sums(view: View, features: Features, progress: bool | None) -> NDArray[np.float64]:
    """(3, bins): the count, the sum and the sum of squares."""
    longest = float((view.order.lengths["frames"] / view.order.lengths["rate"]).max(initial=0)) if len(view) else 0
    batches = Batches(view, Buckets(max(_BATCH_SECONDS, 2 * longest), shapes=32), [features], 0, False, False)

    def sums(step: int, raise_if_cancelled: Any) -> NDArray[np.float64]:
        batch = batches.load(step, HostRows(), raise_if_cancelled)
        values, lengths = batch[features.key], batch[f"{features.key}_lengths"] * batch["valid"]
        places = np.arange(values.shape[1])[:: -1 if features.pad_side == "left" else 1]
        frames = values[places < lengths[:, None]].astype(np.float64)
        return np.array([np.full(frames.shape[1:], len(frames)), frames.sum(axis=0), np.square(frames).sum(axis=0)])

    steps = Prefetcher(sums, 0, batches.plan.steps, default_threads(), default_threads() + 2)
    hidden = None if progress is None else not progress
    totals = np.asarray(sum(tqdm(steps, "Measuring", batches.plan.steps, False, disable=hidden)))
    if totals.ndim != 2 or not totals[0].all():
        raise GrainspeechError(f"{features.describe()} gives no frames of bins for {view.stores}.")
    return totals
