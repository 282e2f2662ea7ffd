"""Tells the user when a trainer has wrapped a `TorchLoader` in a way that loses data.

Neither accelerate nor transformers says anything to the dataset that it wraps, so they are known by the call stack.
"""

import traceback
import warnings

from grainspeech.base.errors import GrainspeechError

_FOR_ACCELERATE = (
    "With accelerate, use the TorchLoader as it is, with device=accelerator.device, and call "
    "accelerator.register_for_checkpointing on it."
)
_FOR_TRANSFORMERS = "With transformers, give the gs.Loader to grainspeech.hf.Trainer."


class NoDatasetError(GrainspeechError, AttributeError):
    """An `AttributeError`, so that code which only looks for a dataset goes on."""

    def __init__(self) -> None:
        super().__init__(
            "A TorchLoader has no dataset, and resumes from its state, not by skipping batches. "
            f"{_FOR_TRANSFORMERS} {_FOR_ACCELERATE}"
        )


def _calling_modules() -> set[str]:
    return {frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None)}


def check_caller_of_set_epoch(ranks: int) -> None:
    """A prepared DataLoader calls it on every rank, before each loop."""
    if "accelerate.data_loader" not in _calling_modules():
        return
    cures = f"{_FOR_TRANSFORMERS} {_FOR_ACCELERATE}"
    if ranks > 1:
        raise GrainspeechError(
            f"This TorchLoader gives each of {ranks} ranks its rows, and accelerate would share them out again, "
            f"which loses most of the data. {cures}"
        )
    warnings.warn(
        f"accelerate reads ahead of the training loop and counts epochs from 0, so this TorchLoader will not resume "
        f"at the right batch. {cures}",
        stacklevel=1,
    )


def check_caller_of_iter() -> None:
    callers = _calling_modules()
    if {"transformers.trainer", "torch.utils.data.dataloader"} <= callers:
        warnings.warn(
            "transformers.Trainer counts this TorchLoader's filler rows, and through a DataLoader it resumes in "
            f"epoch 0. {_FOR_TRANSFORMERS}",
            stacklevel=1,
        )
