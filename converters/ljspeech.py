"""LJSpeech: ROOT holds metadata.csv and wavs/. It has no official splits, so there is one, `all`."""

from _script import write_splits

write_splits(__doc__, lambda root: {"all": root / "metadata.csv"})
