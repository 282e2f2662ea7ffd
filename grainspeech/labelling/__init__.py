"""`annotate`: runs a function over a corpus, and keeps what it returns as a layer."""
