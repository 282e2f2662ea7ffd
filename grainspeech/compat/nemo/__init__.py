"""NeMo's configs and batch tuples, as a choice of our own parts."""
