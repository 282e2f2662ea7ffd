"""Counts what shows only once labels and measured audio are side by side. None of it is an error."""

from collections import Counter
from typing import Any

import numpy as np

from grainspeech.formats.supervisions import is_timed
from grainspeech.store.layout import Encoding, Table

_LATE, _OFF = 0.5, 0.05  # seconds


def count_odd_turns(rows: list[dict[str, Any]], spans: Table) -> Counter[str]:
    """For a corpus that has supervisions. Those of a cut's neighbours may well reach past its end."""
    notes: Counter[str] = Counter()
    for row, seconds in zip(rows, (spans["frames"] / spans["rate"]).tolist(), strict=True):
        if (turns := row.get("supervisions")) is None:
            notes["no_turns"] += 1
        elif is_timed(turns):
            ends = (turn["start"] + turn["duration"] * ("offset" not in row) for turn in turns)
            notes["late_turns"] += max(ends) > seconds + _LATE
    return notes


def count_odd_recordings(name: str, spans: Table, audio: Table) -> Counter[str]:
    """Of a second recording, beside the main one."""
    is_there = (spans["encoding"] != Encoding.ABSENT) & (audio["encoding"] != Encoding.ABSENT)
    own, main = spans[is_there], audio[is_there]
    is_off = np.abs(own["frames"] / own["rate"] - main["frames"] / main["rate"]) > _OFF
    return Counter(
        {
            f"Examples whose {name!r} is not as long as their audio": int(is_off.sum()),
            f"Examples whose {name!r} has another sample rate than their audio": int(
                (own["rate"] != main["rate"]).sum()
            ),
        }
    )
