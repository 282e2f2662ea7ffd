"""An iterator's state: a step number, and a fingerprint of what decides the batches."""

from typing import Any

from grainspeech.errors import GrainspeechError, brief

VERSION = 1
_TITLES = {
    "selection": "the selection (filter, subset, split, windows, pairs)",
    "columns": "the data of a column",
    "functions": "what a function is bound to",
}
_OPTIONAL = ("functions",)  # the states of release 0.1.0 lack it


def make_state(step: int, fingerprint: dict[str, Any], anchor: list[int] | None) -> dict[str, Any]:
    """`anchor` is a recent epoch and its first step, for plans whose epochs differ in length."""
    return {"version": VERSION, "step": step, "fingerprint": dict(fingerprint)} | ({"epoch": anchor} if anchor else {})


def restore_step(state: Any, fingerprint: dict[str, Any]) -> tuple[int, list[int]]:
    """The step to go on from and any anchor, if the state belongs to a loader that gives the same batches."""
    try:
        version, step, saved = state["version"], int(state["step"]), dict(state["fingerprint"])
        anchor = [int(state["epoch"][part]) for part in (0, 1)] if "epoch" in state else []
    except (KeyError, IndexError, TypeError, ValueError):
        version, step, saved, anchor = VERSION, -1, {}, []
    if version != VERSION:
        raise GrainspeechError(f"The state has version {version}, and this grainspeech reads {VERSION}. Upgrade it.")
    if step < 0:
        raise GrainspeechError(f"{brief(state)} is not a loader state. Pass what get_state() or state_dict() returned.")
    changes = [
        f"{_TITLES.get(part, part)} was {saved.get(part)!r} and is now {now!r}"
        for part, now in fingerprint.items()
        if saved.get(part, now if part in _OPTIONAL else None) != now
    ]
    if changes:
        raise GrainspeechError(
            f"The state was saved by a loader that gives other batches: {'; '.join(changes)}. If the change is "
            f"deliberate, leave the state out and pass start_step={step} or a start_epoch to the Loader."
        )
    return step, anchor
