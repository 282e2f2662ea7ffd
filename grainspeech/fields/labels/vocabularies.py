"""Warns where one class or character gets two ids in one process, as in a training and a validation loader."""

import gc
import warnings
import weakref
from typing import Any, NamedTuple

from grainspeech.fields.field import Field
from grainspeech.store.column_types import class_key


class _Numbering(NamedTuple):
    """The ids that a field gave in one loader. They count while that loader is in use, and for that same field."""

    field: weakref.ref[Field]
    bound: weakref.ref[Any]
    subject: str
    ids: dict[str, int]
    is_default: bool


NUMBERINGS: list[_Numbering] = []


def _first_clash(new: _Numbering) -> tuple[str, int] | None:
    """A symbol that another numbering gives another id, and that id."""
    NUMBERINGS[:] = [known for known in NUMBERINGS if known.field() is not None]
    for known in NUMBERINGS:
        is_in_use = known.bound() is not None or known.field() is new.field()
        if is_in_use and known.subject == new.subject and (known.is_default or new.is_default):
            for symbol, number in new.ids.items():
                if known.ids.get(symbol, number) != number:
                    return symbol, known.ids[symbol]
    return None


def note_vocabulary(field: Field, bound: Any, subject: str, is_default: bool) -> None:
    """Remembers the ids that a field gives, and warns if a default vocabulary makes them differ from another's.

    Args:
      bound: What the field's `bind` returns. It has the `vocabulary`.
      subject: What is numbered. Only the vocabularies of one subject are compared.
      is_default: Whether it was made from the corpus, and not given.
    """
    ids = {class_key(label): number for number, label in enumerate(bound.vocabulary)}
    new = _Numbering(weakref.ref(field), weakref.ref(bound), subject, ids, is_default)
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
    repeated = [known for known in NUMBERINGS if known.field() is field and known.bound() is None and known.ids == ids]
    NUMBERINGS[:] = [known for known in NUMBERINGS if not any(known is other for other in repeated)] + [new]
