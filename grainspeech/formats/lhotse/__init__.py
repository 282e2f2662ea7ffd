"""Lhotse's manifests and Shar folders."""
