"""`Corpus` and its views."""
