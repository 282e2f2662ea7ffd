"""From a step number to a batch, with epochs, threads and state. Nothing here imports Grain."""
