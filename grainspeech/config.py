"""YAML configs: the arguments of `Loader` and of its parts, key for key."""

import inspect
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from grainspeech import transforms
from grainspeech.batching.buckets import Buckets, Fixed
from grainspeech.batching.by_class import Balanced, Groups
from grainspeech.corpus.corpus import Corpus
from grainspeech.errors import GrainspeechError, brief, suggest
from grainspeech.fields.audio import Audio
from grainspeech.fields.label import Label
from grainspeech.formats.yaml_files import load_yaml

T = TypeVar("T")
_BATCHINGS = {"buckets": Buckets, "fixed": Fixed, "balanced": Balanced, "groups": Groups}
_FIELDS = {"audio": Audio, "label": Label}
_VIEWS = ("filter", "subset", "split", "windows", "pairs")
# A config runs no code of its own, so `Custom` is for Python only.
_TRANSFORMS = {
    re.sub("(?<=.)([A-Z])", r"_\1", name).lower(): getattr(transforms, name)
    for name in transforms.__all__
    if name != "Custom"
}


def read_config(config: str | Path | Mapping[str, Any], overrides: dict[str, Any], build: Callable[..., T]) -> T:
    """Calls `build` with the objects that a config describes."""
    title = "config" if isinstance(config, Mapping) else str(config)
    try:
        keys = dict(_mapping(config if isinstance(config, Mapping) else load_yaml(Path(config)), "the top level"))
        corpus = overrides.get("corpus")
        if isinstance(keys.get("corpus"), Mapping) and isinstance(corpus, str | Path | list | tuple):
            overrides = {**overrides, "corpus": {**keys["corpus"], "path": corpus}}  # the views still apply
        keys |= overrides
        _check_keys(build, keys, "the top level")
        keys["corpus"] = _corpus(keys["corpus"])
        keys["batching"] = _choose(_BATCHINGS, keys["batching"], "batching")
        if keys.get("fields") is not None:
            keys["fields"] = _choose_each(_FIELDS, keys["fields"], "fields")
        return build(**keys)
    except GrainspeechError as error:
        raise type(error)(f"{title}: {str(error).removeprefix(title + ': ')}") from None


def _mapping(value: Any, place: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise GrainspeechError(f"{place} must be a mapping of keys to values, and is {brief(value)}.")
    return value


def _check_keys(target: Callable[..., Any], keys: Mapping[str, Any], place: str) -> None:
    parameters = inspect.signature(target).parameters
    for key in keys:
        if key not in parameters:
            raise GrainspeechError(f"unknown key {key!r} in {place}. {suggest(str(key), parameters)}")
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in keys:
            raise GrainspeechError(f"{place} needs the key {name!r}.")


def _call(target: Callable[..., T], arguments: Any, place: str) -> T:
    arguments = {} if arguments is None else dict(_mapping(arguments, place))
    _check_keys(target, arguments, place)
    if "transforms" in arguments:
        arguments["transforms"] = _choose_each(_TRANSFORMS, arguments["transforms"], f"{place}.transforms")
    if "corpus" in arguments:
        arguments["corpus"] = _corpus(arguments["corpus"], f"{place}.corpus")
    return target(**arguments)


def _choose(kinds: Mapping[str, Any], value: Any, place: str) -> Any:
    """Builds `kind` or `{kind: arguments}`. An object passes through, for overrides."""
    if not isinstance(value, str | Mapping):
        return value
    chosen = {value: None} if isinstance(value, str) else value
    if len(chosen) != 1:
        raise GrainspeechError(f"{place} must have one key, with its options indented below: {', '.join(kinds)}.")
    ((kind, arguments),) = chosen.items()
    if kind not in kinds:
        raise GrainspeechError(f"unknown key {kind!r} in {place}. {suggest(str(kind), kinds)}")
    return _call(kinds[kind], arguments, f"{place}.{kind}")


def _choose_each(kinds: Mapping[str, Any], values: Any, place: str) -> list[Any]:
    if not isinstance(values, list | tuple):
        raise GrainspeechError(f"{place} must be a list, with each item after a dash.")
    return [_choose(kinds, value, f"{place}[{i}]") for i, value in enumerate(values)]


def _corpus(value: Any, place: str = "corpus") -> Corpus:
    """A path, a list of paths, or `path` followed by views, which apply in the order written."""
    if isinstance(value, Corpus):
        return value
    keys = dict(value) if isinstance(value, Mapping) else {"path": value}
    for key in keys:
        if key not in ("path", *_VIEWS):
            raise GrainspeechError(f"unknown key {key!r} in {place}. {suggest(str(key), ('path', *_VIEWS))}")
    if "path" not in keys:
        raise GrainspeechError(f"{place} needs the key 'path'.")
    corpus = Corpus(keys.pop("path"))
    for view, arguments in keys.items():
        target = _split_part(corpus) if view == "split" else getattr(corpus, view)
        corpus = _call(target, arguments, f"{place}.{view}")
    return corpus


def _split_part(corpus: Corpus) -> Callable[..., Corpus]:
    def split(fractions: Any, part: Any, by: Any = None, seed: Any = 0) -> Corpus:
        parts = corpus.split(fractions, by=by, seed=seed)
        if not isinstance(part, int) or not 0 <= part < len(parts):
            raise GrainspeechError(f"split: part is {part!r}; it should be from 0 to {len(parts) - 1}.")
        return parts[part]

    return split
