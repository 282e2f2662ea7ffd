"""Finds the examples that would harm training."""

import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray
from tqdm import tqdm

from grainspeech.audio.samples import TOO_LOUD, to_int16
from grainspeech.base.errors import DamageError
from grainspeech.batching.base import Indices
from grainspeech.clock.reading import signals
from grainspeech.corpus.corpus import Corpus, view_of
from grainspeech.corpus.views.view import View
from grainspeech.fields.text.normalizers import Normalizer
from grainspeech.fields.text.texts import characters_in
from grainspeech.loading.prefetch import Prefetcher, default_threads
from grainspeech.store.column_tables import values_or_none
from grainspeech.store.column_types import class_key
from grainspeech.store.encoded import row_chunks
from grainspeech.store.layout import Table

_DEFAULT_HOURS = 100
_SILENT_PEAK = 33  # of 32,768: -60 dB
_FULL_SCALE, _CLIPPED_SHARE, _CLIPPED_SAMPLES = 32700, 0.001, 3
_RATE_FACTOR, _MOST_CHARACTERS = 3, 50  # times the median, either way; and a second, whatever the median
_LISTED = 1000
_PIECE, _GROUP = 1 << 20, 32  # samples and examples at a time
_MEASURES = np.dtype(
    [
        ("row", "<i8"),
        ("hash", "<u8"),
        ("is_silent", "?"),
        ("is_clipped", "?"),
        ("is_too_loud", "?"),
        ("is_damaged", "?"),
    ]
)


def _measure_audio(
    view: View, indices: Indices, raise_if_cancelled: Callable[[], None]
) -> list[tuple[int, int, bool, bool, bool, bool]]:
    """The hash is of 16-bit samples, so it is the same for any lossless codec."""
    audio = view.preview(indices)
    counts = np.where(audio.widths > 0, -(-audio.lengths // _PIECE), 0)
    owners = np.repeat(np.arange(len(indices)), counts)
    starts = (np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]) * _PIECE
    digests = [xxhash.xxh3_64() for _ in indices]
    totals = np.zeros((len(indices), 4), np.int64)
    try:
        for piece, signal in signals(view.preview(indices[owners]).part(starts, _PIECE), raise_if_cancelled):
            samples = to_int16(signal)
            digests[owners[piece]].update(samples)
            peak = max(int(samples.max()), -int(samples.min()))
            clipped = (
                np.count_nonzero((samples >= _FULL_SCALE) | (samples <= -_FULL_SCALE)) if peak >= _FULL_SCALE else 0
            )
            too_loud = signal.dtype.kind == "f" and np.abs(signal).max() > TOO_LOUD
            totals[owners[piece]] += peak >= _SILENT_PEAK, clipped, samples.size, too_loud
    except DamageError:
        if len(indices) == 1:
            return [(int(audio.rows[0]), 0, False, False, False, True)]
        return [
            measures for index in indices for measures in _measure_audio(view, np.array([index]), raise_if_cancelled)
        ]
    return [
        (
            row,
            digest.intdigest(),
            not loud,
            clipped >= max(_CLIPPED_SAMPLES, _CLIPPED_SHARE * size),
            bool(too_loud),
            False,
        )
        for row, digest, (loud, clipped, size, too_loud) in zip(
            audio.rows.tolist(), digests, totals.tolist(), strict=True
        )
        if size
    ]


def _listen(corpus: Corpus, hours: float) -> Table:
    if not hours:
        return np.zeros(0, _MEASURES)
    view = view_of(corpus.subset(hours=hours) if hours < view_of(corpus).seconds() / 3600 else corpus)

    def hear_group(number: int, raise_if_cancelled: Callable[[], None]) -> Table:
        return np.array(
            _measure_audio(view, np.arange(number * _GROUP, min((number + 1) * _GROUP, len(view))), raise_if_cancelled),
            _MEASURES,
        )

    count = -(-len(view) // _GROUP)
    groups = Prefetcher(hear_group, 0, count, default_threads(), 2 * default_threads())
    return np.concatenate([np.zeros(0, _MEASURES), *tqdm(groups, "Listening", count, leave=False, disable=None)])


def _text_faults(view: View) -> dict[str, Indices]:
    if "text" not in view.columns or view.columns["text"].type not in (pa.string(), pa.null()):
        return {}

    def rates(indices: Indices) -> Any:
        texts = pc.utf8_trim_whitespace(view.column("text", indices).cast(pa.string()).fill_null(""))
        return (pc.utf8_length(texts).to_numpy() / view.durations(indices)).astype(np.float32)

    speeds = np.concatenate(list(map(rates, view.chunks())))
    usual = float(np.median(speeds[speeds > 0])) if speeds.any() else 0.0
    is_extreme = (speeds > min(usual * _RATE_FACTOR, _MOST_CHARACTERS)) | (speeds < usual / _RATE_FACTOR)
    return {
        "empty_text": np.flatnonzero(speeds == 0),
        "extreme_characters_per_second": np.flatnonzero(is_extreme & (speeds > 0)),
    }


def _hash_words(text: Any) -> int:
    """A hash of a transcript without its case, punctuation and spacing, or 0 if nothing is left."""
    if not isinstance(text, str):
        return 0
    folded = unicodedata.normalize("NFKC", text).casefold()
    kept = "".join(character for character in folded if unicodedata.category(character)[0] in "LMN")
    return xxhash.xxh3_64_intdigest(kept.encode()) if kept else 0


def _text_hashes(view: View) -> NDArray[np.uint64]:
    def hashes(indices: Indices) -> NDArray[np.uint64]:
        return np.array(list(map(_hash_words, values_or_none(view, "text", indices))), np.uint64)

    return view.each(hashes)


def _values(view: View, column: str) -> set[str]:
    chunks = row_chunks(len(view)) if column in view.columns else ()
    values = (value for indices in chunks for value in view.column(column, indices).to_pylist())
    return {class_key(value) for value in values if value not in (None, "")}


def _characters(view: View, column: str) -> set[str]:
    return set(characters_in(view, column, Normalizer()))


def _compare_vocabularies(view: View, other: View) -> dict[str, dict[str, list[str]]]:
    """Where a field's default vocabulary would give the two corpora different ids."""
    differences = {}
    for column, symbols in (("text", _characters), ("label", _values)):
        if all(column in side.columns and not side.columns[column].type.num_fields for side in (view, other)):
            here = symbols(view, column)
            there = symbols(other, column)
            if here != there:
                differences[column] = {"only_here": sorted(here - there), "only_there": sorted(there - here)}
    return differences


def find_faults(corpus: Corpus, other: Corpus | None, hours: float | None) -> dict[str, Any]:
    """Of a whole stored corpus. Each kind has its count and the first examples; of equal audio, all but the first."""
    if hours is None:
        hours = np.inf if other else _DEFAULT_HOURS
    view = view_of(corpus)
    heard = _listen(corpus, hours)
    sound = heard[~heard["is_silent"] & ~heard["is_damaged"]]
    faulty = {name: heard["row"][heard[f"is_{name}"]] for name in ("damaged", "silent", "clipped", "too_loud")}
    faulty["duplicated"] = np.delete(sound["row"], np.unique(sound["hash"], return_index=True)[1])
    faulty |= _text_faults(view)
    if "supervisions" in view.columns:
        lacking = (indices[view.column("supervisions", indices).is_null()] for indices in view.chunks())
        faulty["no_supervisions"] = np.concatenate(list(lacking))
    if other:
        theirs = _listen(other, hours)
        if damaged := int(theirs["is_damaged"].sum()):
            raise DamageError(
                f"{damaged:,} examples of {view_of(other).stores} cannot be read. Run `grainspeech verify`."
            )
        faulty["shared_audio"] = sound["row"][np.isin(sound["hash"], theirs["hash"])]
        texts = _text_hashes(view)
        faulty["shared_transcripts"] = np.flatnonzero((texts != 0) & np.isin(texts, _text_hashes(view_of(other))))
    faults = {
        kind: {
            "count": len(rows),
            "examples": view.column("id", rows[:_LISTED]).to_pylist(),
            "indices": rows[:_LISTED].tolist(),
        }
        for kind, rows in faulty.items()
    }
    if other:
        shared = sorted(_values(view, "speaker") & _values(view_of(other), "speaker"))
        faults["shared_speakers"] = {"count": len(shared), "examples": shared[:_LISTED], "indices": []}
    report = {"listened_to": len(heard), "faults": faults}
    if other and not all("speaker" in side.columns for side in (view, view_of(other))):
        report["not_compared"] = ["speakers"]
    return report | ({"vocabularies": _compare_vocabularies(view, view_of(other))} if other else {})
