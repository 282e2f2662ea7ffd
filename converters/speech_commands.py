"""Speech Commands: ROOT holds a folder for each word, validation_list.txt and testing_list.txt."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from _script import Example, write_splits


def splits(root: Path) -> dict[str, Iterable[Example] | Path]:
    lists = {"validation": "validation_list.txt", "test": "testing_list.txt"}
    held_out = {name: split for split, file in lists.items() for name in (root / file).read_text().split()}
    found = defaultdict(list)
    for audio in sorted(root.glob("*/[!.]*.wav")):
        word = audio.parent.name
        example = {"id": f"{word}/{audio.stem}", "audio": audio}
        if word == "_background_noise_":
            found["noise"].append(example)
        else:
            labels = {"label": word, "speaker": audio.stem.partition("_")[0]}
            found[held_out.get(f"{word}/{audio.name}", "train")].append(example | labels)
    return dict(found)


write_splits(__doc__, splits)
