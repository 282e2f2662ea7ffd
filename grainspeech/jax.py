"""Batches as global `jax.Array`s."""

from grainspeech.adapters.jax.loader import JaxLoader

__all__ = ["JaxLoader"]
