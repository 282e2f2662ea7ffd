"""The arrays that a batch holds."""
