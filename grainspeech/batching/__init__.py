"""Plans: which examples go together at each step. They read no audio."""
