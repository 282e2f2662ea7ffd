"""`flatten`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import grainspeech as gs

_ALONG_TOKENS = ("input_ids", "labels", "loss_mask")


def flatten(batch: Mapping[str, Any]) -> dict[str, Any]:
    """A packed batch of `Chat` as one row with no padding or filler, as transformers' flash attention takes it.

    It is for `loader.map` in torch, since its shapes vary. `input_ids`, `labels`, `loss_mask` and `position_ids` are
    (1, tokens). `cu_seq_lens_q` and `_k` are int32: 0 and the running totals. `max_length_q` and `_k` are ints. Other
    arrays have a row for each example, and each `<name>_token_start` counts in the one row. A host that has only filler
    keeps one example, with nothing in its loss.

    >>> chat = gs.targets.Chat("llm", [{"role": "assistant", "content": "{text}"}])
    >>> loader = gs.Loader(corpus[:3], gs.Packed(tokens=40, rows=2), [chat])
    >>> next(iter(gs.torch.TorchLoader(loader.map(gs.targets.flatten))))["cu_seq_lens_q"].tolist()
    [0, 15, 30, 45]
    """
    if "input_ids_segment_ids" not in batch:
        raise gs.GrainspeechError("flatten takes the batches of Packed(tokens=...) with a Chat field.")
    is_kept = batch["valid"].copy()
    is_kept[0, 0] |= not is_kept.any()
    is_token = np.take_along_axis(np.pad(is_kept, ((0, 0), (1, 0))), batch["input_ids_segment_ids"], axis=1)
    along_tokens = {key: key for key in _ALONG_TOKENS if key in batch} | {"position_ids": "input_ids_positions"}
    flat: dict[str, Any] = {key: batch[source][is_token][None] for key, source in along_tokens.items()}
    flat |= {key: values.astype(np.int64) for key, values in flat.items() if values.dtype == np.int32}
    if not batch["valid"].any():
        flat |= {
            key: np.full_like(flat[key], empty) for key, empty in (("labels", -100), ("loss_mask", 0)) if key in flat
        }
    lengths = batch["input_ids_lengths"][is_kept]
    totals = np.append(0, np.cumsum(lengths)).astype(np.int32)
    for key in batch.keys() - {*along_tokens.values(), "input_ids_segment_ids", "input_ids_starts"}:
        if batch[key].shape[:2] != is_kept.shape:
            raise gs.GrainspeechError(f"flatten does not know {key!r}, which has no row for each example.")
        flat[key] = batch[key][is_kept] + totals[:-1] if key.endswith("_token_start") else batch[key][is_kept]
    for side in "qk":
        flat[f"cu_seq_lens_{side}"] = totals
        flat[f"max_length_{side}"] = int(lengths.max())
    return flat
