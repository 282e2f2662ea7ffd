"""From a loader to global `jax.Array`s."""
