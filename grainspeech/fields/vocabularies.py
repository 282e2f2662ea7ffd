"""Warns where one class or character gets two ids in one process, as in a training and a validation loader."""

import gc
import warnings
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from grainspeech.fields.field import Field
from grainspeech.store.column_types import class_key


class _Numbering(NamedTuple):
    field: weakref.ref[Field]  # it counts for as long as its field, or a loader with that field, is in use
    subject: str
    ids: dict[str, int]
    is_default: bool


_NUMBERINGS: list[_Numbering] = []


def _first_clash(new: _Numbering) -> tuple[str, int] | None:
    """A symbol that a numbering in use gives another id, and that id."""
    _NUMBERINGS[:] = [known for known in _NUMBERINGS if known.field() is not None]
    for known in _NUMBERINGS:
        if known.subject == new.subject and (known.is_default or new.is_default) and known.ids != new.ids:
            for symbol, number in new.ids.items():
                if known.ids.get(symbol, number) != number:
                    return symbol, known.ids[symbol]
    return None


def note_vocabulary(field: Field, subject: str, vocabulary: Sequence[Any], is_default: bool) -> None:
    """Remembers the ids that a field gives, and warns if a default vocabulary makes them differ from another's.

    Args:
      subject: What is numbered. Only the vocabularies of one subject are compared.
      is_default: Whether it was made from the corpus, and not given.
    """
    new = _Numbering(
        weakref.ref(field), subject, {class_key(label): i for i, label in enumerate(vocabulary)}, is_default
    )
    if _first_clash(new):
        gc.collect()  # a loader that is no longer used may be waiting for the collector
    if clash := _first_clash(new):
        symbol, other_id = clash
        warnings.warn(
            f"{field.describe()} gives {symbol!r} the id {new.ids[symbol]}, and another loader or field of this "
            f"process gives it {other_id}. A default vocabulary is made from each corpus alone. Give them all one: "
            f"vocabulary=train_loader.fields[{field.key!r}].vocabulary.",
            stacklevel=1,
        )
    if not any(known.field() is field and known.ids == new.ids for known in _NUMBERINGS):
        _NUMBERINGS.append(new)
