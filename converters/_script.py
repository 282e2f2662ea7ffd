"""The command line that the corpus scripts share."""

import argparse
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import grainspeech as gs

Example = dict[str, Any]


def write_splits(about: str | None, find_splits: Callable[[Path], dict[str, Iterable[Example] | Path]]) -> None:
    """Writes each split, a manifest or some examples, to OUTPUT/<split>. Splits that exist are left alone."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("root", type=Path, help="the unpacked corpus")
    parser.add_argument("output", type=Path)
    parser.add_argument("--codec", default="pcm")
    parser.add_argument("--sample-rate", type=int)
    parser.add_argument("--on-error", default="fail")
    options = vars(parser.parse_args())
    root, output = options.pop("root"), options.pop("output")
    try:
        splits = find_splits(root)
        if not splits:
            sys.exit(f"Error: {root} is not laid out as expected. {about}")
        for name, split in splits.items():
            if (output / name / "corpus.json").exists():
                print(f"{output / name} is already converted.")
            elif isinstance(split, Path):
                print(gs.convert(split, output / name, **options))
            else:
                print(gs.write_corpus(split, output / name, **options))
    except (gs.GrainspeechError, OSError) as error:
        sys.exit(f"Error: {error}")
