"""Where a corpus had got to when it was loaded alone, for a Mix that goes on from that loader's state."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError
from grainspeech.batching.base import MixStart, PlainStart
from grainspeech.corpus.views.view import View
from grainspeech.loading.state import SavedState, read_state

_PLANNED_BY = ("batching", "fields", "columns", "lengths")  # the parts of a fingerprint that its buckets go by


def describe_examples(view: View) -> dict[str, str]:
    """The parts of a fingerprint that say which examples a loader has."""
    return {
        "corpus": f"{len(view.stores)} examples <{view.stores.fingerprint}>",
        "selection": f"{len(view)} examples <{view.fingerprint}>" if view.fingerprint else "everything",
    }


def plain_start(start: MixStart | None, parts: list[View], load_alone: Callable[..., Any]) -> PlainStart | None:
    """None unless one of the parts is the corpus of such a state.

    `load_alone` makes the `Batches` of a view, with a `seed` and `shuffle`.
    """
    if start is None or start.plain_state is None:
        return None
    saved = read_state(start.plain_state)
    matching = [
        number for number, part in enumerate(parts) if describe_examples(part).items() <= saved.fingerprint.items()
    ]
    if not matching and start.record:  # it has left the Mix since
        return None
    if not matching:
        raise GrainspeechError(
            "start_state: this Mix does not have that state's corpus. Pass start_step instead. If it is the state of a "
            "Mix that 0.1.0 saved, give it to set_state of the old loader, and pass what get_state then returns."
        )
    part = matching[0]
    return PlainStart(part, start.plain_state, functools.partial(_find_unseen, parts[part], saved, load_alone))


def _find_unseen(view: View, saved: SavedState, load_alone: Callable[..., Any]) -> NDArray[np.bool_]:
    """Plans the corpus alone again, and lists the rest of the state's epoch."""
    before = saved.fingerprint
    alone = load_alone(view, seed=before["seed"], shuffle=before["shuffle"])
    for key in _PLANNED_BY:
        if key in before and before[key] != alone.fingerprint.get(key):
            raise GrainspeechError(
                f"start_state: {key} was {before[key]!r} and is now {alone.fingerprint.get(key)!r}, so the corpus "
                "cannot keep its place. Keep the fields and the batching as they were, or pass start_step instead."
            )
    epoch, first_step = alone.calendar.locate(saved.step)
    is_unseen = np.zeros(len(view), bool)
    for step in range(first_step, alone.plan.steps_in(epoch)):
        is_unseen[alone.plan.batch(epoch, step).indices] = True
    return is_unseen
