"""Plans: which examples go together at each step. Numpy only, no I/O."""
