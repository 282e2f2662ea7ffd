"""Conditions on columns. The text is parsed and interpreted here; it is never run as Python."""

import ast
import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError, brief

Mask = NDArray[np.bool_]
Columns = Callable[[str], pa.Array]
_ORDERINGS = {ast.Lt: pc.less, ast.LtE: pc.less_equal, ast.Gt: pc.greater, ast.GtE: pc.greater_equal}
_MAX_LENGTH = 100_000
_GRAMMAR = "Compare columns with values by == != < <= > >= in, and join the comparisons by and, or, not."


def evaluate(where: str | Mapping[str, Any], columns: Columns) -> Mask:
    """A null equals only None, and is neither less nor more than anything."""
    try:
        if not isinstance(where, str):
            masks = (_matches(columns(name), _plain(wanted)) for name, wanted in where.items())
            return functools.reduce(np.logical_and, masks)
        if len(where) > _MAX_LENGTH:
            raise ValueError(f"it is longer than the limit of {_MAX_LENGTH:,} characters")
        return _condition(ast.parse(where.strip(), mode="eval").body, columns)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise GrainspeechError(
            f"where={brief(where)} compares values of different types ({error}). "
            "`grainspeech inspect` shows each column's type."
        ) from None
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise GrainspeechError(f"where={brief(where)} is not understood: {error}. {_GRAMMAR}") from None


def _plain(wanted: Any) -> Any:
    """An array of Arrow, numpy, pandas or torch stands for its values."""
    if isinstance(wanted, Iterator):
        raise ValueError("an iterator can be read only once, so make it a list")
    if isinstance(wanted, pa.Array | pa.ChunkedArray):
        return wanted.to_pylist()
    return wanted.tolist() if hasattr(wanted, "tolist") else wanted


def _condition(node: ast.expr, columns: Columns) -> Mask:
    if isinstance(node, ast.BoolOp):
        join = np.logical_and if isinstance(node.op, ast.And) else np.logical_or
        return functools.reduce(join, (_condition(value, columns) for value in node.values))
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return ~_condition(node.operand, columns)
    if isinstance(node, ast.Name):
        return _matches(columns(node.id), True)
    if isinstance(node, ast.Compare):
        values = [_operand(side, columns) for side in (node.left, *node.comparators)]
        return functools.reduce(np.logical_and, map(_compare, values, node.ops, values[1:]))
    raise ValueError(f"`{ast.unparse(node)}` is not a comparison")


def _operand(node: ast.expr, columns: Columns) -> Any:
    if isinstance(node, ast.Name):
        return columns(node.id)
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise ValueError(f"`{ast.unparse(node)}` is neither a column nor a value") from None


def _compare(left: Any, operator: ast.cmpop, right: Any) -> Mask:
    if not isinstance(left, pa.Array) and not isinstance(right, pa.Array):
        raise ValueError(f"{left!r} and {right!r} are both values; column names take no quotes")
    if type(operator) in _ORDERINGS:
        return _to_mask(_ORDERINGS[type(operator)](left, right))
    if isinstance(operator, ast.In | ast.NotIn) and isinstance(left, str):
        mask = _to_mask(pc.match_substring(right, left))
    else:
        mask = _matches(left, right) if isinstance(left, pa.Array) else _matches(right, left)
    return ~mask if isinstance(operator, ast.NotEq | ast.NotIn | ast.IsNot) else mask


def _matches(column: pa.Array, wanted: Any) -> Mask:
    if isinstance(wanted, pa.Array):
        return _to_mask(pc.equal(column, wanted))
    values = list(wanted) if isinstance(wanted, Collection) and not isinstance(wanted, str | bytes) else [wanted]
    present = pa.array([value for value in values if value is not None])
    mask = _to_mask(column.is_null()) & (len(present) < len(values))
    if len(present) and column.type != pa.null():
        pc.equal(column[:0], present[:0])  # raises on types that `is_in` would quietly convert
        if pa.types.is_floating(present.type):
            column = column.cast(pa.float64())
        mask |= _to_mask(pc.is_in(column, present))
    return mask


def _to_mask(values: pa.Array) -> Mask:
    return values.fill_null(False).to_numpy(zero_copy_only=False)
