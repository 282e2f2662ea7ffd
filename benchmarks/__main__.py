"""Runs the benchmarks and prints Markdown: python -m benchmarks [NAME...]"""

import argparse
import importlib
import tempfile
from pathlib import Path

from benchmarks.harness import describe_machine

NAMES = [
    *(
        "loading",
        "asr_batch",
        "compressed",
        "augmentation",
        "conversion",
        "tasks",
        "views",
        "asr",
        "targets",
        "samplers",
        "tts",
    ),
    *("layouts", "scale", "labels", "growth", "labelling", "buckets", "start", "gpu"),
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; all by default")
    parser.add_argument("--hours", type=float, default=4, help="audio in each synthetic corpus")
    parser.add_argument("--seconds", type=float, default=2, help="length of one measurement")
    parser.add_argument("--rounds", type=int, default=5, help="measurements of each contender")
    parser.add_argument("--durations", type=Path, help="a folder of duration lists, for samplers and targets")
    parser.add_argument("--speech", type=Path, nargs="+", default=(), help="folders of real speech, to compress")
    parser.add_argument(
        "--millions", type=float, nargs="+", default=[1, 10, 100], help="index sizes, for scale and labels"
    )
    parser.add_argument("--revision", help="also race this git revision, or only that if no NAME is given")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tries out the gpu benchmark")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"there is no benchmark {min(unknown)!r}; choose from {', '.join(NAMES)}")
    print(describe_machine())
    for name in [*options.names, "revision"] if options.revision else options.names or NAMES:
        with tempfile.TemporaryDirectory() as folder:
            importlib.import_module(f"benchmarks.{name}").run(Path(folder), options)


if __name__ == "__main__":
    main()
