"""`Corpus.write`: a conversion whose input is a view. Its tasks are planned like any other's, in `task_plan.py`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.fingerprints import hash_texts
from grainspeech.base.passes import warn
from grainspeech.clock.pieces import Pieces
from grainspeech.conversion import pipeline
from grainspeech.conversion.recipe import Settings
from grainspeech.conversion.summary import Summary
from grainspeech.conversion.view_sources import open_view, view_source
from grainspeech.corpus.columns.shown import (
    has_outdated_times,
    shown_texts,
    shown_values,
    transcripts_of,
    warn_of_unknown_words,
)
from grainspeech.corpus.example import NoFrameRateError
from grainspeech.corpus.view_files import write_view
from grainspeech.corpus.views.view import View
from grainspeech.formats.entries.entry import ArraySource, Entry, SourceRange
from grainspeech.store.folders import locate
from grainspeech.store.index import RESERVED_COLUMNS
from grainspeech.store.layout import AUDIO, Encoding
from grainspeech.store.stores import Indices
from grainspeech.supervisions.labels import SUMMARY_COLUMNS
from grainspeech.supervisions.supervision import SUPERVISIONS, TEXT, UNANNOTATED

_AT_ONCE = 1024  # examples whose columns are in memory together


def write_as_corpus(
    view: View,
    folder: str | Path,
    layout: str | None,
    codec: str | None,
    overwrite: bool,
    workers: int | None,
    progress: bool | None,
) -> Summary:
    view.require_same_in_every_epoch("write")
    if view.partners:
        raise GrainspeechError("write cannot store pairs. Write the corpus that the trials name, and keep the list.")
    if not len(view):
        raise GrainspeechError(f"write: there are no examples: {view.history()}.")
    for name in (SUPERVISIONS, UNANNOTATED):
        if has_outdated_times(view, name):
            raise GrainspeechError(
                f"write: the times in {name!r} were given for examples that are not distinct stored ones, so they "
                "cannot follow a later cut, join or speed. Write those examples first, and go on from that corpus."
            )
    settings = Settings(codec or "original", None, None, False, layout)
    job = pipeline.Job("write", locate(folder), settings, False, overwrite, workers, progress)
    try:
        return pipeline.run(job, _entries(view, job.workspace.root / "source.view"))
    except GrainspeechError as error:
        cause, conversions_cure, _ = str(error).partition(" Fix it, or pass --on-error")
        if not conversions_cure:
            raise
        raise GrainspeechError(f"{cause} Leave it out of the view, with filter or select.") from None
    finally:
        open_view.cache_clear()


def _entries(view: View, view_file: Path) -> Iterator[Entry]:
    write_view(view, view_file)
    stores = view.stores
    identity = hash_texts(stores.fingerprint, view.fingerprint, *map(stores.array_checksum, stores.arrays))
    for first in range(0, len(view), _AT_ONCE):
        indices = np.arange(first, min(first + _AT_ONCE, len(view)))
        clock = view.clock(indices, None)
        columns = {name: _column(view, name, indices, clock) for name in view.columns if name not in RESERVED_COLUMNS}
        entries = [
            Entry(f"example {name!r}", (), {key: values[place] for key, values in columns.items()}, name)
            for place, name in enumerate(view.column("id", indices).to_pylist())
        ]
        for stream in (AUDIO, *stores.arrays):
            _add_stream(entries, view, first, clock, stream, str(view_file), identity)
        for entry, samples, rate in zip(entries, clock.lengths.tolist(), clock.rates.tolist(), strict=True):
            if not entry.sources:  # it has no audio, and keeps its duration
                entry.rate = int(rate)
                entry.segment = SourceRange(extent=samples / rate)
        yield from entries


def _column(view: View, name: str, indices: Indices, clock: Pieces) -> list[Any]:
    """What the examples show of a column. A source's whole text must never be stored as that of a part of it."""
    if name != TEXT or not view.is_cut_from_longer(name):
        values = shown_values(view, name, indices, clock)
        _warn_of_whole_texts(view, name, values, clock)
        return values
    texts = shown_texts(view, name, transcripts_of(view, indices, clock))
    if fault := next((text.fault for text in texts if text.fault), None):
        warn_of_unknown_words(view, fault, "None in the corpus that is written")
    return [None if text.fault else text.text for text in texts]


def _warn_of_whole_texts(view: View, name: str, values: list[Any], clock: Pieces) -> None:
    """Fields refuse such a column of the view, and nothing will tell them in the new corpus. It may be only a label."""
    if name in SUMMARY_COLUMNS or not view.is_cut_from_longer(name):
        return
    of_parts = (values[place] for place in clock.owners[~clock.is_whole_row].tolist())
    if any(isinstance(value, str) and (" " in value or not value.isascii()) for value in of_parts):
        warn(
            f"write: examples that are cut from a longer one are stored with all of its {name!r}. If that is a "
            f"transcript or a translation, clear it first, with with_column({name!r}, [None] * len(corpus))."
        )


def _add_stream(
    entries: list[Entry], view: View, first: int, clock: Pieces, stream: str, view_file: str, identity: str
) -> None:
    """Gives a source to each entry whose example has all of this stream. `first` is the first entry's index."""
    stores = view.stores
    spans = stores.spans(clock.rows, stream)
    is_absent = spans["encoding"] == Encoding.ABSENT
    if not (clock.is_whole or (is_absent | (spans["rate"] > 0)).all()):
        raise NoFrameRateError.of(stream, view)
    shown_share = clock.sizes / np.maximum(clock.totals, 1)
    sizes = np.bincount(clock.owners, stores.stored_bytes(clock.rows, spans, stream) * shown_share)
    for place in np.flatnonzero(np.bincount(clock.owners, is_absent) == 0).tolist():
        entry = entries[place]
        piece = int(np.searchsorted(clock.owners, place))
        source = view_source(view_file, first + place, max(int(sizes[place]), 1), stream, identity)
        if stream == AUDIO:
            entry.sources = (source,)
            continue
        entry.columns.pop(stream, None)  # other examples may have a column of that name
        if stream in stores.recordings:
            is_framed = bool(stores.frame_shape(stream, int(clock.rows[piece])))
            entry.arrays[stream] = ArraySource("framed recording" if is_framed else "recording", source)
        else:
            entry.arrays[stream] = ArraySource("view", source, float(spans["rate"][piece]))
