"""Batches as torch tensors, with a DataLoader's habits."""

from grainspeech.base.errors import import_extra

import_extra("torch", "torch", "TorchLoader")

from grainspeech.adapters.torch.loader import TorchLoader  # noqa: E402

__all__ = ["TorchLoader"]
