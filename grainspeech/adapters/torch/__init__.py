"""From a loader to torch tensors."""
