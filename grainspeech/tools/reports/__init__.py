"""What a corpus holds and what a loader will do, as data and as a page."""
