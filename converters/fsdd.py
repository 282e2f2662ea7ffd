"""The Free Spoken Digit Dataset: ROOT holds recordings/<digit>_<speaker>_<take>.wav. Takes 0 to 4 are `test`."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from _script import Example, write_splits


def splits(root: Path) -> dict[str, Iterable[Example] | Path]:
    found = defaultdict(list)
    for audio in sorted(root.glob("recordings/[0-9]_*_*.wav")):
        digit, speaker, take = audio.stem.split("_")
        example = {"audio": audio, "label": int(digit), "speaker": speaker, "take": int(take)}
        found["test" if int(take) < 5 else "train"].append(example)
    return dict(found)


write_splits(__doc__, splits)
