"""Reads YAML as plain data."""

from pathlib import Path
from typing import Any

import yaml

from grainspeech.base.errors import GrainspeechError
from grainspeech.formats.parsing.text_files import MAX_LINE, check_text, open_text

_MAX_VALUES = 10_000_000


class _StrictLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise GrainspeechError(f"line {key.start_mark.line + 1}: the key {key.value!r} is given twice.")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


# In YAML 1.1 the labels yes, no, on and off are booleans. Real booleans still parse from those words.
_StrictLoader.yaml_implicit_resolvers = {
    first: [rule for rule in rules if not (rule[0].endswith(":bool") and first not in "tTfF")]
    for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


def load_yaml(path: Path, encoding: str | None = None) -> Any:
    with open_text(path, encoding) as file:
        text = file.read(MAX_LINE + 1)
    if len(text) > MAX_LINE:
        raise GrainspeechError(f"{path}: it is longer than the limit of {MAX_LINE:,} characters.")
    check_text(text, path, 1, encoding)
    try:
        value = yaml.load(text, _StrictLoader)
        if _count_values(value, {}) > _MAX_VALUES:
            raise ValueError(f"its aliases expand past the limit of {_MAX_VALUES:,} values")
        return value
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise GrainspeechError(f"{path}: it is not valid YAML: {cause}") from None


def _count_values(value: Any, known: dict[int, int]) -> int:
    """The size with every alias written out, found without writing them out."""
    if not isinstance(value, list | dict):
        return 1
    if id(value) not in known:
        known[id(value)] = 1 + sum(
            _count_values(item, known) for item in (value.values() if isinstance(value, dict) else value)
        )
    return known[id(value)]
