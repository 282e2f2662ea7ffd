"""Finds one Arrow type for a column from all of its JSON values, in any order."""

import json
import os
import unicodedata
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from grainspeech.base.errors import BadEntryError

MAX_NESTING = 32
JSON_MARK = {b"encoding": b"json"}

# A name below, ("list", item type), or ("struct", ((key, type), ...)).
ValueType = str | tuple[str, Any]
_SCALARS = {
    "null": pa.null(),
    "bool": pa.bool_(),
    "int": pa.int64(),
    "wide int": pa.int64(),  # too large to become a float unharmed
    "float": pa.float64(),
    "string": pa.string(),
    "mixed": pa.string(),  # scalars of several types, each written as text
}
_PLAIN_TYPES = {type(None): "null", bool: "bool", float: "float", str: "string"}
_WIDENED = {frozenset({"int", "float"}): "float", frozenset({"int", "wide int"}): "wide int"}


def type_of(value: Any, depth: int = 0) -> ValueType:
    if value_type := _PLAIN_TYPES.get(type(value)):
        return value_type
    if type(value) is int:
        if abs(value) <= 2**53:
            return "int"
        return "wide int" if abs(value) < 2**63 else "mixed"
    if depth >= MAX_NESTING:
        raise BadEntryError(f"a value is nested more than {MAX_NESTING} levels deep")
    if type(value) is list:
        item: ValueType = "null"
        for element in value:
            item = merge_types(item, type_of(element, depth + 1))
        return _nested("list", item, [item])
    if type(value) is dict:
        fields = tuple((key, type_of(value[key], depth + 1)) for key in sorted(value))
        return _nested("struct", fields, [value_type for _, value_type in fields])
    raise BadEntryError(f"a column cannot hold a value of type {type(value).__name__}")


def merge_types(first: ValueType, second: ValueType) -> ValueType:
    if first == second or second == "null":
        return first
    if first == "null":
        return second
    if first in _SCALARS and second in _SCALARS:
        return _WIDENED.get(frozenset({str(first), str(second)}), "mixed")
    if first[0] == second[0] == "list":
        item = merge_types(first[1], second[1])
        return _nested("list", item, [item])
    if first[0] == second[0] == "struct":
        left = dict(first[1])  # type: ignore[arg-type]
        right = dict(second[1])  # type: ignore[arg-type]
        if left.keys() == right.keys():
            fields = tuple((key, merge_types(left[key], right[key])) for key in left)
            return _nested("struct", fields, [value_type for _, value_type in fields])
    return "json"


def _nested(name: str, content: Any, parts: list[ValueType]) -> ValueType:
    """Whatever Arrow would not give back unchanged is kept as JSON text."""
    return "json" if not parts or "json" in parts or "mixed" in parts else (name, content)


def arrow_field(name: str, value_type: ValueType) -> pa.Field:
    if value_type == "json":
        return pa.field(name, pa.string(), metadata=JSON_MARK)
    if isinstance(value_type, str):
        return pa.field(name, _SCALARS[value_type])
    if value_type[0] == "list":
        return pa.field(name, pa.list_(arrow_field("element", value_type[1])))
    return pa.field(name, pa.struct([arrow_field(*field) for field in value_type[1]]))


def to_arrow(values: list[Any], value_type: ValueType) -> pa.Array:
    if value_type in ("json", "mixed"):
        kept = (type(None),) if value_type == "json" else (type(None), str)
        values = [value if isinstance(value, kept) else json.dumps(value, ensure_ascii=False) for value in values]
    return pa.array(values, arrow_field("", value_type).type)


def is_json(field: pa.Field) -> bool:
    return field.metadata == JSON_MARK


def to_python(values: pa.Array, field: pa.Field) -> list[Any]:
    items = values.to_pylist()
    return [None if item is None else json.loads(item) for item in items] if is_json(field) else items


def like_column(values: list[Any], field: pa.Field) -> pa.Array:
    """The inverse of `to_python`."""
    return to_arrow(values, "json") if is_json(field) else pa.array(values, field.type)


def class_key(value: Any) -> str:
    """3, 3.0 and "3" are one class, and so are the two ways to write an accented letter."""
    return unicodedata.normalize("NFC", str(int(value) if isinstance(value, float) and value.is_integer() else value))


def plain_value(value: Any, depth: int = 0) -> Any:
    """As JSON would have it."""
    if depth > MAX_NESTING:
        return value  # refused when its column's type is sought
    if isinstance(value, Mapping):
        return {str(key): plain_value(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_value(item, depth + 1) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value
