"""One section of a NeMo config, which remembers the keys that nobody asked for."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from grainspeech.base.errors import GrainspeechError, brief
from grainspeech.formats.parsing.yaml_files import load_yaml

_REFERENCE = re.compile(r"\$\{([\w.]+)\}")
_MAX_DEPTH = 32


class Section:
    def __init__(self, keys: Any, place: str, unhonoured: list[str] | None = None) -> None:
        if not isinstance(keys, Mapping):
            raise GrainspeechError(f"{place or 'The config'} must be a mapping, and is {brief(keys)}.")
        self._keys = dict(keys)
        self.place = place
        self.unhonoured = [] if unhonoured is None else unhonoured

    def take(self, key: str, default: Any = None) -> Any:
        value = self._keys.pop(key, None)
        if isinstance(value, str) and (value == "???" or "${" in value):
            raise GrainspeechError(f"{self.place}{key} is {value!r}, which has no value yet.")
        return default if value is None else value

    def require(self, key: str) -> Any:
        if (value := self.take(key)) is None:
            raise GrainspeechError(f"The NeMo config needs {self.place}{key}.")
        return value

    def range(self, key: str, low: float, high: float) -> tuple[Any, Any]:
        return self.take(f"min_{key}", low), self.take(f"max_{key}", high)

    def accept(self, key: str, *harmless: Any) -> None:
        """Takes a key that changes nothing here, if it has one of these values."""
        if not harmless or self._keys.get(key) in harmless:
            self._keys.pop(key, None)

    def has(self, key: str) -> bool:
        return self._keys.get(key) not in (None, False)

    def refuse_unhonoured(self, ignore: Sequence[str]) -> None:
        self.finish()
        if keys := [key for key in self.unhonoured if key not in ignore]:
            raise GrainspeechError(
                f"Loader.from_nemo cannot honour: {', '.join(keys)}. To go on without them, pass ignore={keys}."
            )

    def inner(self, keys: Any, name: str) -> "Section":
        return Section(keys, f"{self.place}{name}.", self.unhonoured)

    def finish(self) -> None:
        self.unhonoured += [f"{self.place}{key}" for key, value in self._keys.items() if value is not None]


def find_section(config: str | Path | Mapping[str, Any], name: str) -> Section:
    """From a whole config, its `model`, or the section itself, with `${model.sample_rate}` and the like filled in."""
    root = config if isinstance(config, Mapping) else load_yaml(Path(config))
    section = root
    for key in ("model", name):
        section = section[key] if isinstance(section, Mapping) and key in section else section
    if (
        isinstance(section, Mapping)
        and "manifest_filepath" not in section
        and any(str(key).endswith("_ds") for key in section)
    ):
        raise GrainspeechError(f"The NeMo config has no section {name!r}.")
    return Section(_resolve(section, root, 0), "")


def _resolve(value: Any, root: Any, depth: int) -> Any:
    """Also turns OmegaConf's containers into plain ones."""
    if depth > _MAX_DEPTH:
        raise GrainspeechError("The NeMo config is nested too deeply, or its references go in a circle.")
    if isinstance(value, Mapping):
        return {key: _resolve(value.get(key), root, depth + 1) for key in value}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [_resolve(item, root, depth + 1) for item in value]
    if not isinstance(value, str):
        return value

    def look_up(match: re.Match[str]) -> Any:
        node = root
        for key in match[1].split("."):
            if not isinstance(node, Mapping) or key not in node:
                return match[0]
            node = node[key]
        return _resolve(node, root, depth + 1)

    whole = _REFERENCE.fullmatch(value)
    return look_up(whole) if whole else _REFERENCE.sub(lambda match: str(look_up(match)), value)
