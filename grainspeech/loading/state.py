"""An iterator's state: a step number, and a fingerprint of what decides the batches."""

from collections.abc import Iterator
from typing import Any

from grainspeech.batching.base import MixStart
from grainspeech.errors import GrainspeechError, brief

VERSION = 1
_TITLES = {
    "selection": "the selection (filter, subset, split, windows, pairs or another view)",
    "columns": "the data of a column",
    "functions": "what a function is bound to",
}
_OPTIONAL = ("functions",)  # the states of release 0.1.0 lack it


def make_state(step: int, fingerprint: dict[str, Any], anchor: list[int] | None, mix: Any) -> dict[str, Any]:
    """`anchor` is a recent epoch and its first step, where epochs differ in length. `mix` is for `mix_start`."""
    extras = {key: value for key, value in (("epoch", anchor), ("mix", mix)) if value}
    return {"version": VERSION, "step": step, "fingerprint": dict(fingerprint), **extras}


def _read(state: Any) -> tuple[int, dict[str, Any], list[int]]:
    try:
        version, step, saved = state["version"], int(state["step"]), dict(state["fingerprint"])
        anchor = [int(state["epoch"][part]) for part in (0, 1)] if "epoch" in state else []
    except (KeyError, IndexError, TypeError, ValueError):
        version, step, saved, anchor = VERSION, -1, {}, []
    if version != VERSION:
        raise GrainspeechError(f"The state has version {version}, and this grainspeech reads {VERSION}. Upgrade it.")
    if step < 0:
        raise GrainspeechError(f"{brief(state)} is not a loader state. Pass what get_state() or state_dict() returned.")
    return step, saved, anchor


def _changes(saved: dict[str, Any], fingerprint: dict[str, Any]) -> Iterator[str]:
    for part, now in fingerprint.items():
        if part == "data":  # a field may read any column or array that was there. New ones change nothing
            changed = [name for name, checksum in saved.get(part, {}).items() if now.get(name) != checksum]
            yield from (f"{name!r}, which a field of yours may read, has changed" for name in changed[:3])
        elif saved.get(part, now if part in _OPTIONAL else None) != now:
            yield f"{_TITLES.get(part, part)} was {saved.get(part)!r} and is now {now!r}"


def restore_step(state: Any, fingerprint: dict[str, Any]) -> tuple[int, list[int]]:
    """The step to go on from and any anchor, if the state belongs to a loader that gives the same batches."""
    step, saved, anchor = _read(state)
    if changes := list(_changes(saved, fingerprint)):
        for_a_mix = (
            "start_state=<this state>, with which each corpus of a Mix keeps its place, or " if "mix" in state else ""
        )
        raise GrainspeechError(
            f"The state was saved by a loader that gives other batches: {'; '.join(changes)}. If the change is "
            f"deliberate, leave the state out and pass {for_a_mix}start_step={step} or a start_epoch to the Loader."
        )
    return step, anchor


def mix_start(state: Any) -> MixStart:
    step, _, _ = _read(state)
    if "mix" not in state:
        raise GrainspeechError(
            "start_state needs the state of a Mix. For one that 0.1.0 saved, give it to set_state of the old loader, "
            "and pass what get_state then returns. Otherwise pass start_step."
        )
    return MixStart(step, state["mix"])
