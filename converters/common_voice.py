"""Common Voice: ROOT is one language's folder, with clips/ and train.tsv, dev.tsv and test.tsv."""

from pathlib import Path

from _script import write_splits


def has_rows(table: Path) -> bool:
    """Small languages have splits that are only a header."""
    return table.exists() and len(table.read_bytes().strip().splitlines()) > 1


write_splits(
    __doc__,
    lambda root: {name: root / f"{name}.tsv" for name in ("train", "dev", "test") if has_rows(root / f"{name}.tsv")},
)
