"""The views of a corpus, one to a file. `view.py` says what a view is."""
