"""Batches in the forms that other toolkits' training loops take. They have no filler and no spare padding."""
