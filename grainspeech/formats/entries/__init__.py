"""`Entry`, which every format yields, and the helpers that make one from a manifest's row."""
