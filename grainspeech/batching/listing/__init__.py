"""Batchings that list a whole epoch at once."""
