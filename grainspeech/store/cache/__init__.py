"""Whatever takes a pass over a corpus is done once, and kept here. `entries.py` is the way in."""
