"""The check that a model keeps the examples of a packed row apart."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from grainspeech.adapters.hf.inputs import IGNORED

_LEAST_TOLERANCE = 1e-5  # of the largest output. Experts that share a product can move a token's result by rounding


def keeps_examples_apart(forward: Callable[..., Any], inputs: Mapping[str, Any], precision: torch.dtype) -> bool:
    """Whether changing a token leaves the next example's outputs alone. It takes two passes over a flattened batch.

    The row is given one more seam, right after that token, so the check also works where it has only one example.
    """
    ids = inputs["input_ids"]
    # A token of an answer is no placeholder, so it can be changed.
    answers: Any = torch.nonzero(inputs["labels"][0, :-1] != IGNORED) if "labels" in inputs else []
    changed_at = int(answers[0]) if len(answers) else 0
    seam = changed_at + 1
    split = _with_seam(inputs, seam)
    changed = ids.clone()
    changed[0, changed_at] = 1 if ids[0, changed_at] == 0 else 0
    with torch.no_grad():
        before, after = (_after_seam(forward(**split | {"input_ids": tokens}), seam) for tokens in (ids, changed))
    tolerance = max(4 * torch.finfo(precision).eps, _LEAST_TOLERANCE) * float(before.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(before, after, rtol=0, atol=tolerance, equal_nan=True)


def _with_seam(inputs: Mapping[str, Any], seam: int) -> dict[str, Any]:
    """The same row, in which a new example starts at the token `seam`, and nothing before that is in the loss."""
    split = dict(inputs)
    if "position_ids" in split:
        positions = split["position_ids"][0].clone()
        starts_after = torch.nonzero(positions[seam:] == 0)
        length = int(starts_after[0]) if len(starts_after) else len(positions) - seam
        positions[seam : seam + length] = torch.arange(length)
        split["position_ids"] = positions[None]
    for name in split.keys() & {"cu_seq_lens_q", "cu_seq_lens_k"}:
        split[name] = torch.cat([split[name], split[name].new_tensor([seam])]).unique()
    if "labels" in split:
        split["labels"] = split["labels"].clone()
        split["labels"][0, : seam + 1] = IGNORED
    return split


def _after_seam(outputs: Any, seam: int) -> torch.Tensor:
    """The logits of the first token after the seam, or the loss of a model that gives no logits."""
    if not isinstance(outputs, Mapping):
        return next(output for output in outputs if output is not None).float()
    return outputs["loss"].float() if outputs.get("logits") is None else outputs["logits"][0, seam].float().clone()
