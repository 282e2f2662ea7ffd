"""Counts what shows only once labels and measured audio are side by side. None of it is an error."""

import contextlib
from collections import Counter
from typing import Any

import numpy as np

from grainspeech.base.errors import BadEntryError
from grainspeech.store.layout import Encoding, Table
from grainspeech.supervisions.supervision import SLACK_SECONDS, UNANNOTATED, as_stretches, parse_supervisions

_LATE, _OFF = 0.5, 0.05  # seconds


def count_odd_turns(rows: list[dict[str, Any]], spans: Table) -> Counter[str]:
    """For a corpus that has supervisions. Those of a cut's neighbours may well reach past its end."""
    notes: Counter[str] = Counter()
    for row, seconds in zip(rows, (spans["frames"] / spans["rate"]).tolist(), strict=True):
        if (turns := row.get("supervisions")) is None:
            notes["no_turns"] += 1
            continue
        with contextlib.suppress(BadEntryError):  # the user's own data, which was noted as it came in
            latest = [turn.start if "offset" in row else turn.end for turn in parse_supervisions(turns)]
            has_late_turn = max(latest, default=0) > seconds + _LATE
            notes["late_turns"] += 1 if has_late_turn else 0
    return notes


def fit_unannotated(rows: list[dict[str, Any]], spans: Table) -> Counter[str]:
    """Clips each row's unannotated stretches to its audio, whose length was not known before, and counts the rows."""
    notes: Counter[str] = Counter()
    for row, seconds in zip(rows, (spans["frames"] / spans["rate"]).tolist(), strict=True):
        with contextlib.suppress(BadEntryError):  # None, or the user's own data
            clipped = []
            for stretch in parse_supervisions(row.get(UNANNOTATED)):
                start = max(stretch.start, 0.0)
                end = min(stretch.end, seconds)
                if end - start > SLACK_SECONDS:  # a UEM's last region often ends at a rounded duration
                    clipped.append(stretch._replace(start=start, duration=round(end - start, 8)))
            row[UNANNOTATED] = as_stretches(clipped)
            notes["unannotated"] += 1 if clipped else 0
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
