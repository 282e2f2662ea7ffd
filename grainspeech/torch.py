"""Batches as torch tensors, with a DataLoader's habits."""

from grainspeech.errors import import_extra

import_extra("torch", "torch", "TorchLoader")

from grainspeech.adapters.torch_loader import TorchLoader  # noqa: E402

__all__ = ["TorchLoader"]
