"""Who says what, and when. These are plain values and rules, and know nothing of corpora."""
