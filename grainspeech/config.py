"""YAML configs: the arguments of `Loader` and of its parts, key for key."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from grainspeech import features, samplers, transforms, tts
from grainspeech.batching.buckets import Buckets, Fixed
from grainspeech.batching.by_class import Balanced, Groups
from grainspeech.batching.packed import Packed
from grainspeech.corpus.corpus import Corpus
from grainspeech.corpus.mix import Mix
from grainspeech.errors import GrainspeechError, brief, suggest
from grainspeech.fields.aligned import Aligned
from grainspeech.fields.audio import Audio
from grainspeech.fields.features import Features
from grainspeech.fields.label import Label
from grainspeech.fields.seeds import Seeds
from grainspeech.fields.supervisions import Intervals, Mask
from grainspeech.fields.tokens import Tokens
from grainspeech.formats.yaml_files import load_yaml

T = TypeVar("T")


def _by_key(*kinds: type) -> dict[str, Callable[..., Any]]:
    return {re.sub("(?<=.)([A-Z])", r"_\1", kind.__name__).lower(): kind for kind in kinds}


# A config runs no code of its own, so `Custom`, `Extractor` and `Sampler` are for Python only.
BATCHINGS = _by_key(Buckets, Fixed, Packed, Balanced, Groups, samplers.Listed)
BATCHINGS |= {"funasr": samplers.FunASR, "espnet": samplers.ESPnet, "vits": samplers.VITS}
FIELDS = _by_key(
    Audio, Features, Tokens, Label, Intervals, Mask, Seeds, Aligned, tts.Phonemes, tts.Durations, tts.Reference
)
TRANSFORMS = _by_key(*(getattr(transforms, name) for name in transforms.__all__ if name != "Custom"))
FRONT_ENDS = _by_key(
    features.Fbank, features.Mfcc, features.NemoLogMel, features.WhisperLogMel, features.VitsSpectrogram
)
FEATURE_TRANSFORMS = _by_key(features.Normalize, features.SpecAugment) | {
    "global_normalize": features.GlobalNormalize.from_file
}
VIEWS = ("filter", "subset", "split", "windows", "pairs", "tts_select")


def read_config(config: str | Path | Mapping[str, Any], overrides: dict[str, Any], build: Callable[..., T]) -> T:
    """Calls `build` with the objects that a config describes."""
    title = "config" if isinstance(config, Mapping) else str(config)
    try:
        keys = dict(_mapping(config if isinstance(config, Mapping) else load_yaml(Path(config)), "the top level"))
        corpus = overrides.get("corpus")
        if isinstance(keys.get("corpus"), Mapping) and isinstance(corpus, str | Path | list | tuple):
            overrides = {**overrides, "corpus": _with_path(keys["corpus"], corpus)}
        keys |= overrides
        _check_keys(build, keys, "the top level")
        keys["corpus"] = _corpus(keys["corpus"])
        keys["batching"] = _choose(BATCHINGS, keys["batching"], "batching")
        if keys.get("fields") is not None:
            keys["fields"] = _choose_each(FIELDS, keys["fields"], "fields")
        return build(**keys)
    except GrainspeechError as error:
        raise type(error)(f"{title}: {str(error).removeprefix(title + ': ')}") from None


def read_front_end(value: Any, place: str) -> Any:
    """Plain text is the name of a stored array."""
    return value if isinstance(value, str) else _choose(FRONT_ENDS, value, place)


def _with_path(corpus: Mapping[str, Any], path: Any) -> dict[str, Any]:
    """The views still apply. A mix takes a path for each of its corpora."""
    if "mix" not in corpus:
        return {**corpus, "path": path}
    mix, paths = _mapping(corpus["mix"], "corpus.mix"), path if isinstance(path, list | tuple) else [path]
    parts = mix.get("corpora")
    if not isinstance(parts, list) or len(paths) != len(parts):
        raise GrainspeechError("corpus.mix takes one path in place of each of its corpora.")
    parts = [
        _with_path(part, own) if isinstance(part, Mapping) else own for part, own in zip(parts, paths, strict=True)
    ]
    return {**corpus, "mix": {**mix, "corpora": parts}}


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
    builders: dict[str, Callable[[Any, str], Any]] = {
        "transforms": functools.partial(_choose_each, FEATURE_TRANSFORMS if target is Features else TRANSFORMS),
        "corpus": _corpus,
        "corpora": functools.partial(_each, _corpus),
        "source": read_front_end,
        "audio": functools.partial(_call, Audio),
        "tokens": functools.partial(_call, Tokens),
    }
    for key in arguments.keys() & builders.keys():
        arguments[key] = builders[key](arguments[key], f"{place}.{key}")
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


def _each(build: Callable[[Any, str], Any], values: Any, place: str) -> list[Any]:
    if not isinstance(values, list | tuple):
        raise GrainspeechError(f"{place} must be a list, with each item after a dash.")
    return [build(value, f"{place}[{i}]") for i, value in enumerate(values)]


def _choose_each(kinds: Mapping[str, Any], values: Any, place: str) -> list[Any]:
    return _each(functools.partial(_choose, kinds), values, place)


def _corpus(value: Any, place: str = "corpus") -> Corpus:
    """A path, a list of paths, or `path` or `mix` followed by views, which apply in the order written."""
    if isinstance(value, Corpus):
        return value
    keys, known = dict(value) if isinstance(value, Mapping) else {"path": value}, ("path", "mix", *VIEWS)
    for key in keys:
        if key not in known:
            raise GrainspeechError(f"unknown key {key!r} in {place}. {suggest(str(key), known)}")
    if ("path" in keys) == ("mix" in keys):
        raise GrainspeechError(f"{place} needs the key 'path', or else 'mix'.")
    corpus = Corpus(keys.pop("path")) if "path" in keys else _call(Mix, keys.pop("mix"), f"{place}.mix")
    for view, arguments in keys.items():
        others: dict[str, Callable[..., Corpus]] = {
            "split": _split_part(corpus),
            "tts_select": functools.partial(tts.select, corpus),
        }
        target = others.get(view) or getattr(corpus, view)
        corpus = _call(target, arguments, f"{place}.{view}")
    return corpus


def _split_part(corpus: Corpus) -> Callable[..., Corpus]:
    def split(fractions: Any, part: Any, by: Any = None, seed: Any = 0) -> Corpus:
        parts = corpus.split(fractions, by=by, seed=seed)
        if not isinstance(part, int) or not 0 <= part < len(parts):
            raise GrainspeechError(f"split: part is {part!r}; it should be from 0 to {len(parts) - 1}.")
        return parts[part]

    return split
