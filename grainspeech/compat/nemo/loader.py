"""A NeMo `train_ds` section as the arguments of a `Loader`."""

import dataclasses
import os
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.keyed import Permutation, make_key
from grainspeech.batching.base import Batching, Plan, PlanInput, PlannedBatch, Shape, plain_rows
from grainspeech.batching.buckets import Fixed
from grainspeech.compat.nemo.augmentors import read_augmentors
from grainspeech.compat.nemo.cache import cached_corpus, expand
from grainspeech.compat.nemo.section import Section
from grainspeech.corpus.corpus import Corpus
from grainspeech.fields.examples import Examples
from grainspeech.fields.labels.label import Label
from grainspeech.fields.signals.audio import Audio
from grainspeech.transforms import Normalize, Trim
from grainspeech.transforms.base import Transform

# Speed, or an order of reading that a full shuffle replaces. Counts are always there.
_WITHOUT_EFFECT = (
    *("num_workers", "pin_memory", "shuffle_n", "shard_manifests", "bucketing_strategy"),
    *("int_values", "cal_labels_occurrence"),
)


@dataclasses.dataclass(frozen=True)
class NemoLabel(Label):
    def preferred_columns(self) -> tuple[str, ...]:
        return "command", "target"


@dataclasses.dataclass(frozen=True)
class PerRank(Fixed):
    ranks: int = 1

    def hosts(self) -> int:
        return self.ranks


@dataclasses.dataclass(frozen=True)
class SignalByBatch(Batching):
    """NeMo's `vad_stream`: a batch is all the frames of one signal, so there is a shape for each count."""

    def plan(self, examples: PlanInput, seed: int, shuffle: bool) -> Plan:
        return _SignalPlan(examples, seed, shuffle)


class _SignalPlan(Plan):
    def __init__(self, examples: PlanInput, seed: int, shuffle: bool) -> None:
        self._counts = examples.window_counts[examples.window_counts > 0]
        self._firsts = np.cumsum(self._counts) - self._counts
        self._length = int(examples.lengths[-1])
        self._seed, self._shuffle = seed, shuffle
        self.steps_by_shape = Counter(Shape(count, self._length) for count in sorted(self._counts.tolist()))

    def batch(self, epoch: int, step: int) -> PlannedBatch:
        if self._shuffle:
            step = Permutation(len(self._counts), make_key(self._seed, epoch, "batches")).at(step)
        count = int(self._counts[step])
        return PlannedBatch.listing(Shape(count, self._length), plain_rows(self._firsts[step] + np.arange(count)))


def count_hosts(shard: Any) -> int:
    """NeMo's batch size is for one rank, and ours is for all."""
    if isinstance(shard, Sequence) and len(shard) == 2:
        return shard[1]
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_world_size()
    return int(os.environ.get("WORLD_SIZE", 1))


def channels_of(selector: Any) -> Any:
    if selector == "average":
        return 1
    return [selector] if isinstance(selector, int) else selector


def _label(section: Section, labels: Any, multi_label: bool, is_pair: bool) -> Label:
    is_regression = section.take("is_regression_task", False)
    delimiter = section.take("delimiter")
    kind: Any
    if multi_label or delimiter:
        kind = "float_sequence" if is_regression else "class_sequence"
    else:
        kind = "regression" if is_regression else "class"
    listed = section.take("labels")
    vocabulary: Any = labels or listed or (["0", "1"] if is_pair else None)
    return NemoLabel(kind=kind, vocabulary=None if is_regression else vocabulary, delimiter=delimiter)


def read_section(
    section: Section,
    is_training: bool,
    corpus: Corpus | None,
    cache: Path,
    pad: Any,
    labels: Any,
    multi_label: bool,
    ignore: Sequence[str],
    shard: Any,
) -> dict[str, Any]:
    manifests = section.take("manifest_filepath") if corpus is not None else section.require("manifest_filepath")
    tars = section.take("tarred_audio_filepaths", [])
    inputs: list[Any] = [manifests, tars if section.take("is_tarred") else []]
    rate = section.require("sample_rate")
    size = section.require("batch_size")
    is_pair = section.take("is_audio_pair")
    bounds = {key: section.take(key) for key in ("min_duration", "max_duration")}
    label = _label(section, labels, multi_label, is_pair)
    channels = channels_of(section.take("channel_selector"))
    steps: list[Transform] = [Trim()] if section.take("trim_silence") else []
    if (decibels := section.take("normalize_audio_db")) is not None:
        steps.append(Normalize(decibels))
    makers = read_augmentors(section)
    frames = {"seconds": section.take("window_length_in_sec", 0.31), "hop": section.take("shift_length_in_sec", 0.01)}
    frames["normalize"] = section.take("normalize_audio", False)
    is_streamed = section.take("vad_stream")
    if is_streamed and (steps or makers):  # they would act on each frame, and NeMo applies them to the signal
        section.unhonoured.append("vad_stream together with trim_silence, normalize_audio_db or augmentor")
    shuffle = section.take("shuffle", is_training)
    drop_last = section.take("drop_last", False)
    for key in _WITHOUT_EFFECT:
        section.accept(key)
    section.accept("tarred_shard_strategy", "scatter")
    section.accept("is_concat", False)
    section.refuse_unhonoured(ignore)

    if not is_training and not label.vocabulary and label.kind in ("class", "class_sequence"):
        raise GrainspeechError(
            "This section lists no labels, and its own could get other ids than in training. "
            "Pass labels=train_loader.fields['label'].vocabulary."
        )

    audio = Audio(sample_rate=rate, channels=channels, pad=pad or ("repeat" if label.kind == "class" else "zeros"))
    ranks = count_hosts(shard)
    batching: Batching = PerRank(Fixed(size).size * ranks, drop_last=drop_last, ranks=ranks)
    steps += [make(lambda inputs: cached_corpus(inputs, cache, "nemo", rate)) for make in makers]
    fields = [dataclasses.replace(audio, transforms=tuple(steps))]
    if corpus is None:
        corpus = cached_corpus(inputs, cache, "pairs" if is_pair else "nemo", rate)
    if is_pair:
        trials = list(expand(manifests))
        if len(trials) != 1:
            raise GrainspeechError("Loader.from_nemo reads pairs from one manifest. Join them into one file.")
        corpus = corpus.pairs(trials[0])
        fields.append(dataclasses.replace(fields[0], name="audio2", side=1))
    corpus = corpus.filter(**bounds)
    if is_streamed:
        if not label.vocabulary and label.kind == "class":  # a signal too short for a frame still has a class
            label = dataclasses.replace(label, vocabulary=tuple(label.bind(Examples(corpus)).vocabulary))
        corpus = corpus.windows(**frames, centered=True)
        batching = SignalByBatch()
    return {"corpus": corpus, "batching": batching, "fields": [*fields, label], "shuffle": shuffle}
