"""`gather`: a model's outputs from every host, once for each example, in corpus order."""

import io
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError

Arrays = list[NDArray[Any]]


def gather(
    results: Iterable[tuple[Mapping[str, Any], Any]], *, pad_value: float = 0, across_hosts: bool = True
) -> tuple[NDArray[np.int64], Any]:
    """Each example's outputs, without filler, from JAX, torch or numpy. Every host must call it, and all get it all.

    Args:
      results: A pair for each step: the batch, of which it reads `index` and `valid`, and the outputs. Those are an
        array or a list with an item for each row, or a dict or tuple of such. Items may be text.
      pad_value: Fills out the outputs of narrower batches.
      across_hosts: False gathers this host's alone, as when only one of them evaluates.

    Returns:
      The indices of the examples that were seen, ascending and each once, and their outputs as numpy arrays.

    >>> loader = gs.Loader(corpus[:3], gs.Fixed(2), [gs.Label()])
    >>> gs.gather((batch, batch["label"]) for batch in loader)
    (array([0, 1, 2]), array([0, 1, 2], dtype=int32))
    """
    structure = None
    steps = list[Arrays]()
    is_global = False
    for batch, outputs in results:
        if not isinstance(batch, Mapping) or not {"index", "valid"} <= batch.keys():
            raise GrainspeechError("gather needs pairs of a batch and its outputs, with index and valid in the batch.")
        leaves, structure = jax.tree.flatten_with_path(_plain(outputs), is_leaf=lambda value: isinstance(value, list))
        is_global = _spans_hosts(batch["valid"])
        valid = _to_numpy(batch["valid"], pad_value)
        step = [_to_numpy(batch["index"], pad_value)[valid].astype(np.int64)]
        for path, leaf in leaves:
            if (values := _to_numpy(leaf, pad_value)).shape[: valid.ndim] != valid.shape:
                raise GrainspeechError(
                    f"gather: outputs{jax.tree_util.keystr(path)} has shape {values.shape}, and must start with the "
                    f"batch's {valid.shape}."
                )
            step.append(values[valid])
        steps.append(step)
    if structure is None:
        raise GrainspeechError("gather was given no batches.")
    arrays = _joined(steps, pad_value)
    if across_hosts and not is_global:
        arrays = _joined(_from_every_host(arrays), pad_value)
    indices, firsts = np.unique(arrays[0], return_index=True)
    return indices, jax.tree.unflatten(structure, [values[firsts] for values in arrays[1:]])


def _plain(outputs: Any) -> Any:
    """JAX does not look into other kinds of mapping, such as the outputs of transformers."""
    if isinstance(outputs, Mapping):
        return {key: _plain(value) for key, value in outputs.items()}
    return tuple(map(_plain, outputs)) if type(outputs) is tuple else outputs


def _spans_hosts(values: Any) -> bool:
    return isinstance(values, jax.Array) and not values.is_fully_addressable


def _to_numpy(values: Any, pad_value: float) -> NDArray[Any]:
    if isinstance(values, list):
        return concatenated([_to_numpy(row, pad_value)[None] for row in values], pad_value)
    if _spans_hosts(values):
        values = multihost_utils.process_allgather(values, tiled=True)
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if values.dtype == sys.modules["torch"].bfloat16 else values
    values = np.asarray(values)
    return values.astype(np.float32) if values.dtype == jax.numpy.bfloat16 else values


def concatenated(parts: Arrays, pad_value: float) -> NDArray[Any]:
    filled = [part for part in parts if part.size] or parts  # an empty list has no dtype to speak of
    if len({part.ndim for part in filled}) > 1:
        raise GrainspeechError(f"gather: outputs of shapes {sorted({part.shape for part in filled})} cannot be joined.")
    if not filled:
        return np.zeros(0)
    shape = np.max([part.shape for part in filled], axis=0)[1:]
    joined = np.empty((sum(map(len, parts)), *shape), np.result_type(*{part.dtype for part in filled}))
    if sum(part.size for part in parts) < joined.size:
        joined[:] = pad_value
    for part, end in zip(parts, np.cumsum([len(part) for part in parts]), strict=True):
        if part.size:
            joined[(slice(end - len(part), end), *map(slice, part.shape[1:]))] = part
    return joined


def _joined(steps: list[Arrays], pad_value: float) -> Arrays:
    return [concatenated(list(parts), pad_value) for parts in zip(*steps, strict=True)]


def _from_every_host(arrays: Arrays) -> list[Arrays]:
    distributed = getattr(sys.modules.get("torch"), "distributed", None)
    has_ranks = distributed is not None and distributed.is_available() and distributed.is_initialized()
    if not has_ranks and not jax.distributed.is_initialized():
        return [arrays]
    file = io.BytesIO()
    np.savez(file, *arrays)
    if distributed is not None and has_ranks:
        files = [b""] * distributed.get_world_size()
        distributed.all_gather_object(files, file.getvalue())
    else:
        sizes = multihost_utils.process_allgather(np.uint32(file.tell()))
        padded = np.pad(np.frombuffer(file.getvalue(), np.uint8), (0, int(sizes.max()) - file.tell()))
        files = [
            row[:size].tobytes() for row, size in zip(multihost_utils.process_allgather(padded), sizes, strict=True)
        ]
    return [list(np.load(io.BytesIO(content)).values()) for content in files]
