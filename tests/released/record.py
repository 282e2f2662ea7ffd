"""Pins the programs that have no pin yet: `python -m released.record MODULE FOLDER` in `tests/`, with the release on
PYTHONPATH.

A pin is a state and a summary of the batches after it, which is small enough to keep for every option.
"""

import contextlib
import importlib
import itertools
import json
import sys
from pathlib import Path

import numpy as np
import xxhash

STEPS_BEFORE, STEPS_PINNED = 6, 3
SAMPLED_VALUES = 24


def summary(value):
    """Whole numbers are hashed. Floats may differ in their last bits, so sums and a sample of them are kept."""
    if isinstance(value, dict):
        return {key: summary(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return {str(place): summary(item) for place, item in enumerate(value)}
    if isinstance(value, list):
        return {"list": json.dumps(value)}
    array = np.asarray(value)
    described = {"type": f"{array.dtype} {array.shape}"}
    if array.dtype.kind != "f":
        return described | {"hash": xxhash.xxh3_64_hexdigest(array.tobytes())}
    rows = array.reshape(len(array), -1).astype(np.float64)
    sample = rows.ravel()[np.linspace(0, rows.size - 1, min(rows.size, SAMPLED_VALUES), dtype=int)]
    weighted = np.abs(rows) @ np.linspace(1, 2, rows.shape[1]) / rows.shape[1]  # moves if any value moves in time
    return described | {"values": [float(f"{number:.7g}") for number in (*sample, *weighted)]}


def endless(loader, state=None):
    """The batches after a state, and a function that gives the current one."""
    if hasattr(loader, "state_dict"):
        if state:
            loader.load_state_dict(state)
        return itertools.chain.from_iterable(itertools.repeat(loader)), loader.state_dict
    batches = iter(loader)
    if state:
        batches.set_state(state)
    return batches, batches.get_state


def read_pins(folder):
    return {pin["name"]: pin for pin in map(json.loads, (folder / "pins.jsonl").read_text().splitlines())}


def record(programs, folder):
    with contextlib.chdir(folder), open("pins.jsonl", "a") as file:
        pinned = read_pins(folder)
        for name in (name for name in programs if name not in pinned):
            batches, get_state = endless(programs[name]())
            list(itertools.islice(batches, STEPS_BEFORE))
            pin = {"name": name, "state": get_state()}
            pin["batches"] = [summary(batch) for batch in itertools.islice(batches, STEPS_PINNED)]
            print(json.dumps(pin, separators=(",", ":")), file=file)


if __name__ == "__main__":
    record(importlib.import_module(f"released.{sys.argv[1]}").PROGRAMS, Path(__file__).parent / sys.argv[2])
