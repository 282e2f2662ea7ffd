"""From a loader to JAX, torch and their trainers."""
