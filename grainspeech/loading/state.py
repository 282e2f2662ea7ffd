"""An iterator's state: a step number, and a fingerprint of what decides the batches."""

import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from grainspeech.base import frozen
from grainspeech.base.errors import GrainspeechError, brief
from grainspeech.base.frozen import Correction
from grainspeech.batching.base import MixStart

VERSION = 1
_TITLES = {
    "selection": "the selection (filter, subset, split, windows, pairs or another view)",
    "columns": "the data of a column",
    "tokens": "the data of a column",
    "functions": "what a function is bound to",
    "draws": "what keys the crops",
    "lengths": "the hash of the lengths that the plan was made from",
}


class SavedState(NamedTuple):
    """A state that was read and found to be one."""

    step: int
    fingerprint: dict[str, Any]
    anchor: list[int]  # a recent epoch and its first step, where epochs differ in length
    release: str
    is_of_a_mix: bool


def make_state(step: int, fingerprint: dict[str, Any], anchor: list[int] | None, mix: Any) -> dict[str, Any]:
    """The state of an iterator, as JSON. `anchor` is as in `SavedState`, and `mix` is for `mix_start`."""
    state = {"version": VERSION, "release": frozen.RELEASE, "step": step, "fingerprint": dict(fingerprint)}
    return state | {key: value for key, value in (("epoch", anchor), ("mix", mix)) if value}


def read_state(state: Any) -> SavedState:
    not_a_state = GrainspeechError(
        f"{brief(state)} is not a loader state. Pass what get_state() or state_dict() returned."
    )
    try:
        version = state["version"]
        step = int(state["step"])
        fingerprint = dict(state["fingerprint"])
        anchor = [int(state["epoch"][part]) for part in (0, 1)] if "epoch" in state else []
        release = str(state.get("release", frozen.LAST_UNRECORDED_RELEASE))
        frozen.is_before(release, frozen.RELEASE)
    except (KeyError, IndexError, TypeError, ValueError):
        raise not_a_state from None
    if version != VERSION:
        raise GrainspeechError(f"The state has version {version}, and this grainspeech reads {VERSION}. Upgrade it.")
    if step < 0:
        raise not_a_state
    return SavedState(step, fingerprint, anchor, release, "mix" in state)


def _without_checksums(columns: Any, keys: Collection[str]) -> list[str]:
    """The entries of a fingerprint's `columns`, apart from those of these fields."""
    return [entry for entry in str(columns).split(", ") if entry.rpartition(" <")[0] not in keys]


def _changes(saved: dict[str, Any], fingerprint: dict[str, Any], token_fields: Collection[str]) -> dict[str, str]:
    """From each part of the fingerprint that has changed to a description of that."""
    changes = {}
    for part, now in fingerprint.items():
        before = saved.get(part, now if part in frozen.OPTIONAL_FINGERPRINT_PARTS else None)
        if part == "data":  # a field may read any column or array that was there. New ones change nothing
            if changed := [name for name, checksum in (before or {}).items() if now.get(name) != checksum]:
                changes[part] = "; ".join(
                    f"{name!r}, which a field of yours may read, has changed" for name in changed[:3]
                )
        elif before != now:
            if part == "columns" and _without_checksums(before, token_fields) == _without_checksums(now, token_fields):
                part = "tokens"
            changes[part] = f"{_TITLES.get(part, part)} was {before!r} and is now {now!r}"
    return changes


def check_state(
    saved: SavedState,
    fingerprint: dict[str, Any],
    token_fields: Collection[str],
    find_corrections: Callable[[], Iterable[Correction]],
    appended: Mapping[str, list[int]],
) -> None:
    """Refuses the state of a loader that gives other batches. If only corrections changed them, it warns.

    Args:
      token_fields: The keys of the loader's `Tokens` fields.
      find_corrections: Gives those that bear on this loader. That can take a pass over the corpus.
      appended: From each of the loader's folders that has grown to the numbers of examples that it had.
    """
    changes = _changes(saved.fingerprint, fingerprint, token_fields)
    corrections = [
        correction
        for correction in (find_corrections() if frozen.is_before(saved.release, frozen.RELEASE) else ())
        if frozen.is_before(saved.release, correction.release) and correction.shows_in in (None, *changes)
    ]
    explained = {part for correction in corrections for part in correction.parts}
    if unexplained := [change for part, change in changes.items() if part not in explained]:
        cure = f"start_step={saved.step} or a start_epoch"
        if saved.is_of_a_mix:
            cure = f"start_state=<this state>, with which each corpus of a Mix keeps its place, or {cure}"
        grown = "".join(
            f" {folder} had {' and then '.join(map(str, sizes))} examples before it was appended to, and "
            f"gs.Corpus(path, as_of={sizes[-1]}) opens it as it was."
            for folder, sizes in (appended.items() if "corpus" in changes else ())
        )
        raise GrainspeechError(
            f"The state was saved by a loader that gives other batches: {'; '.join(unexplained)}.{grown} If the "
            f"change is deliberate, leave the state out and pass {cure} to the Loader."
        )
    if corrections:
        listed = "; ".join(sorted({correction.change for correction in corrections}))
        warnings.warn(
            f"The state is restored, but an earlier release saved it, and some batches may differ from that "
            f"release's: {listed}. See Upgrading in the manual.",
            stacklevel=1,
        )


def mix_start(state: Any) -> MixStart:
    saved = read_state(state)
    if saved.is_of_a_mix:
        return MixStart(saved.step, state["mix"], state["mix"].get("plain_state"))
    return MixStart(saved.step, None, dict(state))
