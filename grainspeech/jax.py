"""Batches as global `jax.Array`s."""

from grainspeech.adapters.jax_loader import JaxLoader

__all__ = ["JaxLoader"]
