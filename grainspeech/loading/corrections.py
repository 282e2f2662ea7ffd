"""Finds which of the corrections in `frozen.py` can change a loader's batches, for the state of an earlier release."""

from collections.abc import Iterator
from typing import Any

from grainspeech.base import frozen
from grainspeech.clock.stored_turns import StoredTurns, stored_turns
from grainspeech.clock.turns import aligned_text
from grainspeech.corpus.views.view import View
from grainspeech.fields.examples import Examples
from grainspeech.fields.field import Field
from grainspeech.fields.text.tokens import Tokens
from grainspeech.loading.batches import Batches
from grainspeech.store.column_tables import values_or_none
from grainspeech.supervisions.spacing import UNSPACED
from grainspeech.supervisions.supervision import SLACK_SECONDS, SUPERVISIONS, TEXT, parse_supervisions

_AT_ONCE = 256  # rows


def token_fields(batches: Batches) -> list[str]:
    return [key for key, field in batches.binding.fields.items() if isinstance(field, Tokens)]


def _reads_otherwise(stored: StoredTurns, given: Any, text: Any, seconds: float) -> bool:
    """Whether release 0.2.0, which took a row's supervisions as they were, could make other labels of it."""
    labelled = stored.labelled
    if isinstance(text, str) and UNSPACED.search(text):
        return True
    if stored.is_assumed:
        return False
    if labelled.unplaced or not all(labelled.is_own) or labelled.turns != parse_supervisions(given):
        return True
    for turn in labelled.turns:
        sticks_out = turn.start < -SLACK_SECONDS or turn.end > seconds + SLACK_SECONDS
        is_respaced = aligned_text(turn) != " ".join(word.symbol for word in turn.words if word.symbol)
        if sticks_out or is_respaced or turn.text == "" or UNSPACED.search(turn.text or ""):
            return True
    return False


def shows_other_text(view: View) -> bool:
    is_cut = view.time.is_random or view.time.cuts_on_a_grid
    if (is_cut and view.time.joins) or (view.time.is_edited and view.unstored_columns & {TEXT, "speaker"}):
        return True
    if SUPERVISIONS not in view.stores.columns and not view.time.cuts_or_joins:
        return False
    for used, _ in view.stored_uses():
        for first in range(0, len(used), _AT_ONCE):
            rows = used[first : first + _AT_ONCE]
            columns = (values_or_none(view.stores, name, rows) for name in (SUPERVISIONS, TEXT, "duration"))
            if any(map(_reads_otherwise, stored_turns(view.stores, rows), *columns)):
                return True
    return False


def _may_read_text(field: Field) -> bool:
    if field.is_built_in():
        return type(field).__name__ in ("Tokens", "Computed", "Whisper", "Chat", "Speakers")
    return True


def _with_partners(examples: Examples) -> Iterator[Examples]:
    yield examples
    for partners in examples.partners.values():
        yield from _with_partners(partners)


def corrections_of(batches: Batches) -> set[frozen.Correction]:
    """The corrections that can change a loader's batches.

    It errs on the side of listing one. Where labels are read, it can take a pass over them.
    """
    binding = batches.binding
    found = set(batches.binding.corrections)
    every = list(_with_partners(binding.examples))
    # The text of a whole stored row is its column, as it always was.
    is_cut_or_joined = binding.view.time.cuts_or_joins
    readers = [field for field in binding.fields.values() if _may_read_text(field)]
    reads_turns = not all(isinstance(field, Tokens) for field in readers)
    if not readers:
        found.discard(frozen.PREVIOUS_TEXT)
    elif (is_cut_or_joined or reads_turns) and shows_other_text(binding.view):
        found.add(frozen.SHOWN_TEXT)
    holders = [*binding.bound.values(), *(array for examples in every for array in examples.arrays.values())]
    if any(getattr(holder, "has_spare_frames", False) for holder in holders):
        found.add(frozen.SPARE_FRAMES)
    if any(getattr(bound, "has_dated_template", False) for bound in binding.bound.values()):
        found.add(frozen.TEMPLATE_DATE)
    return found
