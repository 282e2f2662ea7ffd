"""Reads the supervisions of stored rows, as one type and in step with the rows' other columns."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from grainspeech.base.errors import BadEntryError, GrainspeechError
from grainspeech.store.column_tables import values_or_none
from grainspeech.store.stores import Indices, Stores
from grainspeech.supervisions.labels import SUMMARY_COLUMNS, LabelledTurns
from grainspeech.supervisions.supervision import SUPERVISIONS, TEXT, UNANNOTATED, Supervision, parse_supervisions


class BadSupervisionsError(GrainspeechError):
    """The column `supervisions` holds something else, which only what needs supervisions can object to."""


class StoredTurns(NamedTuple):
    """The transcript of one stored row.

    Attributes:
      unannotated: The stretches that nobody has labelled, or None if that column holds something else.
      is_assumed: Whether the row has no supervisions, and so is taken for one from end to end.
      fault: Why its supervisions cannot be read, if they cannot. It then counts as having none.
    """

    labelled: LabelledTurns
    unannotated: list[Supervision] | None
    is_assumed: bool
    fault: BadSupervisionsError | None = None


def _columns(stores: Stores, names: list[str], rows: Indices) -> Iterator[dict[str, Any]]:
    listed = [values_or_none(stores, name, rows) for name in names]
    return (dict(zip(names, values, strict=True)) for values in zip(*listed, strict=True))


def stored_turns(stores: Stores, rows: Indices) -> list[StoredTurns]:
    """Columns that `with_column` gave are laid over the folder's, just as `relabel` would store them."""
    given = stores.given_columns
    # Whether a supervision is the row's own shows in the labels that came with it.
    source = stores if SUPERVISIONS in given else stores.without_given_columns
    new_labels = [name for name in SUMMARY_COLUMNS if name in given and source is not stores]
    stored = _columns(source, ["id", "duration", SUPERVISIONS, *SUMMARY_COLUMNS], rows)
    return list(map(_read_row, stored, _columns(stores, [UNANNOTATED, *new_labels], rows)))


def _read_row(columns: dict[str, Any], newer: dict[str, Any]) -> StoredTurns:
    unannotated = _read_unannotated(newer.pop(UNANNOTATED))
    fault = None
    if columns[SUPERVISIONS] is not None:
        try:
            labelled = LabelledTurns.of(parse_supervisions(columns[SUPERVISIONS]), columns)
            return StoredTurns(labelled.relabelled(newer) if newer else labelled, unannotated, is_assumed=False)
        except BadEntryError as error:
            fault = BadSupervisionsError(
                f"The supervisions of example {columns['id']!r} must be a list of objects with start and duration in "
                f"seconds: {error}."
            )
    labels = {name: (columns | newer)[name] for name in SUMMARY_COLUMNS}
    text = labels.pop(TEXT)
    whole = Supervision(0.0, columns["duration"], None if text is None else str(text), id=columns["id"], **labels)
    return StoredTurns(LabelledTurns([whole], [True]), unannotated, True, fault)


def _read_unannotated(value: Any) -> list[Supervision] | None:
    try:
        stretches = parse_supervisions(value or [])
    except BadEntryError:  # it may be a column of the user's own, under that name
        return None
    return stretches if all(stretch.duration >= 0 for stretch in stretches) else None


def refuse_unreadable(stores: Stores, rows: Indices) -> None:
    """Raises if the first of these rows has supervisions that cannot be read."""
    for stored in stored_turns(stores, rows[:1]):
        if stored.fault:
            raise stored.fault
