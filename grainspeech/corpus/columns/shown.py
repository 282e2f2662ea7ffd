"""A view's columns as its examples show them. Those that run along time come from the transcript."""

from typing import Any

import pyarrow as pa

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.passes import warn
from grainspeech.clock.pieces import Pieces
from grainspeech.clock.stored_turns import BadSupervisionsError, stored_turns
from grainspeech.clock.timeline import Timeline
from grainspeech.clock.transcripts import Transcripts
from grainspeech.clock.turns import ShownText
from grainspeech.corpus.views.concatenation import Concatenation
from grainspeech.corpus.views.derived import Derived, OneToOne
from grainspeech.corpus.views.view import View
from grainspeech.store.column_tables import MemoryTable, field_of, python_values, values_or_none
from grainspeech.store.column_types import is_json, to_arrow
from grainspeech.store.stores import Indices
from grainspeech.supervisions.labels import SUMMARY_COLUMNS
from grainspeech.supervisions.supervision import SUPERVISIONS, TEXT, UNANNOTATED, as_dicts, as_stretches

TRANSCRIPT_COLUMNS = (TEXT, SUPERVISIONS, UNANNOTATED)


class CutTextError(GrainspeechError):
    """Nothing says which words an example shows."""

    @classmethod
    def of(cls, view: View, column: str, index: int, cause: str) -> "CutTextError":
        cure = (
            "Use segments() or join(), which keep supervisions whole." if column == TEXT else "join() keeps it whole."
        )
        return cls(
            f"Column {column!r} spans a whole example, so it would not line up with a window or a crop such as "
            f"{view.id_of(index)!r}: {cause}. {cure} If it is only a placeholder, clear it before the cut, with "
            f"with_column({column!r}, [None] * len(corpus))."
        )


def require_stored(view: View, column: str, purpose: str) -> None:
    if column in view.unstored_columns:
        raise GrainspeechError(
            f"{purpose} cannot follow the column {column!r} in time, since it was given for examples that are not "
            "distinct stored ones. Call with_column before other views, or store it with gs.relabel."
        )


def has_outdated_times(view: View, name: str) -> bool:
    """Whether a column that cannot follow the clock was given before a change of the examples' time."""
    if isinstance(view, Concatenation):
        return any(has_outdated_times(part, name) for part in view.parts)
    is_given_here = isinstance(view, OneToOne) and name in view.made_columns
    if is_given_here or name not in view.unstored_columns or not isinstance(view, Derived):
        return False
    return view.own_time.is_edited or has_outdated_times(view.parent, name)


def follows_clock(view: View, name: str) -> bool:
    """Whether what the examples show of a column can differ from what `View.column` holds for their sources."""
    if name not in TRANSCRIPT_COLUMNS or name not in view.columns:
        return False
    if name in view.unstored_columns:
        return view.is_cut_from_longer(name) or (name != TEXT and has_outdated_times(view, name))
    return name != TEXT or view.is_cut_from_longer(name) or view.channels is not None


def _given_labels(view: View, indices: Indices) -> dict[str, list[Any]]:
    names = [name for name in SUMMARY_COLUMNS if name in view.unstored_columns and name in view.columns]
    return {
        name: python_values(view, name, indices) for name in names if name != TEXT or not view.is_cut_from_longer(name)
    }


def transcripts_of(view: View, indices: Indices, clock: Pieces, is_repeated: bool = False) -> Transcripts:
    """The transcripts of some examples of a view, whose clock this is."""
    return Transcripts(Timeline.of_clock(clock), _given_labels(view, indices), is_repeated)


def shown_texts(view: View, name: str, transcripts: Transcripts) -> list[ShownText]:
    if name in view.unstored_columns:
        return [ShownText(None, None, "it was given with with_column, for longer examples")] * len(transcripts)
    try:
        return transcripts.texts() if name == TEXT else transcripts.other_texts(name)
    except BadSupervisionsError as error:
        return [ShownText(None, None, str(error).removesuffix("."))] * len(transcripts)


def shown_supervisions(transcripts: Transcripts) -> list[list[dict[str, Any]]]:
    listed = transcripts.turns(with_stored_text=False)
    return [as_dicts(turn.as_supervision() for turn in turns) for turns in listed]


def warn_of_unknown_words(view: View, cause: str, stand_in: str) -> None:
    warn(f"Nothing says which words some examples of {view} show: {cause}. Their `text` is {stand_in}.")


def _whole_supervisions(view: View, indices: Indices, clock: Pieces) -> list[Any]:
    """The supervisions of examples that are whole stored rows, at any speed.

    All are listed, even those that lie outside the audio.
    """
    given = _given_labels(view, indices)
    listed = list[Any]()
    for place, (stored, speed) in enumerate(zip(stored_turns(clock.stores, clock.rows), clock.each_speed, strict=True)):
        if stored.fault:
            listed += values_or_none(clock.stores, SUPERVISIONS, clock.rows[place : place + 1])
        elif stored.is_assumed:
            listed.append(None)
        else:
            labelled = stored.labelled.relabelled({name: values[place] for name, values in given.items()})
            listed.append(as_dicts(turn.retimed(1 / float(speed)) for turn in labelled.turns))
    return listed


def shown_values(view: View, name: str, indices: Indices, clock: Pieces, is_repeated: bool = False) -> list[Any]:
    """A column of some examples, whose clock this is. A text that cannot follow the clock is the source's."""
    if not follows_clock(view, name):
        return python_values(view, name, indices)
    if name != TEXT and name in view.unstored_columns:
        warn(
            f"The column {name!r} of {view} does not follow its cut, join or speed, since it was given for examples "
            "that are not distinct stored ones. Write those examples as a corpus first, and go on from that."
        )
        return python_values(view, name, indices)
    is_whole = not view.time.cuts_or_joins and view.channels is None
    if name == SUPERVISIONS and is_whole:
        return _whole_supervisions(view, indices, clock)
    transcripts = transcripts_of(view, indices, clock, is_repeated)
    if name == TEXT:
        return _texts_or_sources(view, indices, shown_texts(view, name, transcripts))
    if name == UNANNOTATED:
        if not view.time.is_edited or not pa.types.is_list(view.stores.columns[name].type):
            return python_values(view, name, indices)
        return list(map(as_stretches, transcripts.unannotated()))
    try:
        return shown_supervisions(transcripts)
    except BadSupervisionsError:
        return python_values(view, name, indices)


def _texts_or_sources(view: View, indices: Indices, texts: list[ShownText]) -> list[Any]:
    fault = next((text.fault for text in texts if text.fault), None)
    if fault is None:
        return [text.text for text in texts]
    warn_of_unknown_words(view, fault, "that of their whole source. segments() and join() keep supervisions whole")
    sources = python_values(view, TEXT, indices)
    return [source if text.fault else text.text for text, source in zip(texts, sources, strict=True)]


def previewed_values(view: View, name: str, indices: Indices) -> list[Any]:
    """A column outside a loader, where a random view shows what it would in epoch 0 of seed 0."""
    if not follows_clock(view, name) or not len(indices):
        return python_values(view, name, indices)
    return shown_values(view, name, indices, view.preview(indices))


def previewed_arrow(view: View, name: str) -> tuple[pa.Field, pa.Array]:
    """All of a column as `previewed_values` gives it."""
    field = field_of(view, name)
    if not follows_clock(view, name) or not len(view):
        return field, view.whole_column(name)
    values = [value for indices in view.chunks() for value in previewed_values(view, name, indices)]
    if is_json(field):
        return field, to_arrow(values, "json")
    table = MemoryTable.of({name: values}, name)
    return table.columns[name], table.arrow[name]
