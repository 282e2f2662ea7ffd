"""A Lhotse-style NeMo section as the arguments of a `Loader`."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from grainspeech import transforms
from grainspeech.base import frozen
from grainspeech.base.errors import GrainspeechError
from grainspeech.compat.nemo.bins import read_batching
from grainspeech.compat.nemo.cache import cached_corpus
from grainspeech.compat.nemo.filters import Filters, reweighted
from grainspeech.compat.nemo.loader import channels_of, count_hosts
from grainspeech.compat.nemo.section import Section
from grainspeech.compat.nemo.sources import corrected, read_sources
from grainspeech.corpus.corpus import Corpus
from grainspeech.corpus.mix import Mix
from grainspeech.fields.signals.audio import Audio
from grainspeech.fields.text.tokens import Tokens

# Speed, or an order of reading that a full shuffle replaces.
_STREAMING = (
    *("num_workers", "pin_memory", "shuffle_buffer_size", "bucket_buffer_size", "concurrent_bucketing", "shuffle_n"),
    *("max_open_streams", "slice_length", "shard_seed", "num_cuts_for_bins_estimate", "sync_buckets", "is_tarred"),
    *("force_map_dataset", "force_iterable_dataset", "shard_manifests", "defer_setup", "bucketing_strategy"),
    "cuda_expandable_segments",
)
_OFF_BY_DEFAULT = (
    *("concatenate_samples", "use_multimodal_sampling", "multi_config", "trim_silence", "use_start_end_token"),
    *("is_concat", "skip_missing_manifest_entries", "metadata_only", "return_sample_id"),
)
Convert = Callable[[list[Any], str | None], Corpus]  # from inputs and their format, if that is known


def is_lhotse_style(section: Section) -> bool:
    return any(map(section.has, ("use_lhotse", "input_cfg", "cuts_path", "shar_path")))


def _noise_source(section: Section, accept_streaming: Callable[[Section], None]) -> Callable[[Convert], Corpus] | None:
    """`noise_path` is a path, or a mapping that names sources as a section does."""
    if not (given := section.take("noise_path")):
        return None
    if not isinstance(given, Mapping):
        return lambda convert: convert([given], None)
    keys = section.inner(given, "noise_path")
    accept_streaming(keys)
    keys.accept("shuffle")  # noise is always drawn at random
    make = read_sources(keys, accept_streaming, None)
    keys.finish()
    return make


def _augmentation(
    section: Section, make_noise: Callable[[Convert], Corpus] | None
) -> Callable[[Convert], list[transforms.Transform]]:
    def chance(name: str) -> float:
        p = section.take(f"{name}_prob", 0.5)
        return p if section.take(f"{name}_enabled") else 0

    noise = {"snr": section.take("noise_snr", (10, 20)), "p": section.take("noise_mix_prob", 0.5)}
    rir_path = section.take("rir_path")
    rir_chance = chance("rir")
    if rir_chance and not rir_path:
        section.unhonoured.append("rir_enabled without rir_path")
    low_pass = transforms.LowPass(section.take("lowpass_frequencies_interval", (3500, 8000)), p=chance("lowpass"))
    clip = transforms.Clip(
        section.take("clipping_gain_db", (0, 24)), section.take("clipping_prob_hard", 0.5), p=chance("clipping")
    )
    codec = transforms.Codec(
        section.take("compression_codecs", ["opus"]),
        section.take("compression_level_interval", (0.8, 0.99)),
        p=chance("compression"),
    )

    def make(convert: Convert) -> list[transforms.Transform]:
        steps: list[Any] = [
            make_noise and transforms.TiledNoise(make_noise(convert), random_offset=True, **noise),
            low_pass,
            clip,
            rir_path
            and rir_chance
            and transforms.Impulse(convert([rir_path], None), shift=True, keep_level=True, p=rir_chance),
            codec,
        ]
        return [step for step in steps if step and step.p]

    return make


def _time_edits(section: Section) -> Callable[[Corpus], Corpus]:
    has_speeds = section.take("perturb_speed")
    crop = section.take("truncate_duration")
    window = section.take("cut_into_windows_duration")
    hop = section.take("cut_into_windows_hop")
    if crop:
        section.accept("truncate_offset_type", "random")
    else:
        section.accept("truncate_offset_type")  # with any value, since nothing is truncated

    def edit(corpus: Corpus) -> Corpus:
        corpus = corpus.speeds((0.9, 1.0, 1.1)) if has_speeds else corpus
        corpus = corpus.crop(crop) if crop else corpus
        return corpus.windows(window, hop) if window else corpus

    return edit


def _tokens(tokenizer: Any, labels: Any, is_training: bool) -> Tokens:
    if tokenizer not in (None, "characters"):
        return Tokens(tokenizer=tokenizer)
    if not labels and tokenizer is None:
        raise GrainspeechError("This section has text. Pass the model's tokenizer=, or its characters as labels=.")
    if not labels and not is_training:
        raise GrainspeechError(
            "This section's own characters could get other ids than in training. "
            "Pass labels=train_loader.fields['text'].vocabulary."
        )
    return Tokens(vocabulary=labels)


def read_section(
    section: Section,
    is_training: bool,
    corpus: Corpus | None,
    cache: Path,
    tokenizer: Any,
    labels: Any,
    ignore: Sequence[str],
    shard: Any,
) -> dict[str, Any]:
    streaming: set[str] = set()

    def accept_streaming(keys: Section) -> None:
        streaming.update(key for key in _STREAMING if keys.take(key) is not None)

    accept_streaming(section)
    rate = section.take("sample_rate", 16000)
    channels = channels_of(section.take("channel_selector"))
    filters = Filters(section)
    make_corpus = read_sources(section, accept_streaming, corpus)
    edit = _time_edits(section)
    make_steps = _augmentation(section, _noise_source(section, accept_streaming))
    is_bucketed = any(map(section.has, ("use_bucketing", "bucket_duration_bins", "bucket_batch_size")))
    make_batching = read_batching(section, count_hosts(shard), filters.durations["max_duration"])
    listed = section.take("labels")
    shuffle = section.take("shuffle", False)
    seed = section.take("seed", 0)
    is_finite = section.take("force_finite")
    for key in _OFF_BY_DEFAULT:
        section.accept(key, False)
    for key in ("use_lhotse", "db_norm", "concatenate_gap_seconds", "concatenate_duration_factor", "pad_direction"):
        section.accept(key)  # the last four matter only beside keys that are not honoured
    section.refuse_unhonoured(ignore)
    batching = make_batching()
    if streaming:
        message = "Loader.from_nemo: these keys only tune streaming, and have no effect here: %s."
        logging.getLogger("grainspeech").warning(message, ", ".join(sorted(streaming)))

    def convert(inputs: list[Any], format: str | None) -> Corpus:
        return cached_corpus(inputs, cache, format, rate)

    sources = make_corpus(convert)
    if isinstance(sources, Mix) and (is_finite or not is_training):
        sources = Corpus([sources])  # every example once
    corpus = filters.by_columns(edit(sources), batching)
    fields: list[Any] = [Audio(sample_rate=rate, channels=channels, transforms=tuple(make_steps(convert)))]
    conditions = filters.token_conditions(batching)
    if "text" in corpus.columns or conditions:
        fields.append(_tokens(tokenizer, labels or listed, is_training))
    if conditions:  # a text that cannot be tokenised stays, for the loader to name
        corpus = corpus.filter(tokens=fields[1], where=f"tokens is None or ({' and '.join(conditions)})")
    corpus = reweighted(corpus, sources)
    if filters.has_token_bounds:
        corpus = corrected(corpus, frozen.NEMO_FILTERS)
    seed = seed if isinstance(seed, int) else 0  # "trng" and "randomized" could not be resumed
    shuffle = bool(shuffle) or isinstance(corpus, Mix)
    if is_bucketed and is_training and not shuffle:  # in order, the batches would go from shortest to longest
        shuffle = True
        corpus = corrected(corpus, frozen.NEMO_BUCKETS)
    return {"corpus": corpus, "batching": batching, "fields": fields, "shuffle": shuffle, "seed": seed}
