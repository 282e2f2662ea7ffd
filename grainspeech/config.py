"""YAML configs: the arguments of `Loader` and of its parts, key for key."""

import functools
import importlib
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from grainspeech import features, transforms
from grainspeech.base.errors import GrainspeechError, brief, suggest
from grainspeech.base.options import Count, checked, config_key
from grainspeech.batching.buckets import Buckets, Fixed
from grainspeech.batching.by_class import Balanced, Groups
from grainspeech.batching.listing.custom import Listed
from grainspeech.batching.packed import Packed
from grainspeech.corpus.corpus import Corpus
from grainspeech.corpus.load_view import load_view
from grainspeech.corpus.mix import Mix
from grainspeech.fields.computed import Computed
from grainspeech.fields.crop_start import CropStart
from grainspeech.fields.field import Field
from grainspeech.fields.labels.label import Label
from grainspeech.fields.labels.supervisions import Intervals, Mask
from grainspeech.fields.seeds import Seeds
from grainspeech.fields.signals.aligned import Aligned
from grainspeech.fields.signals.array import Array
from grainspeech.fields.signals.audio import Audio
from grainspeech.fields.signals.features import Features
from grainspeech.fields.text.tokens import Tokens
from grainspeech.formats.parsing.yaml_files import load_yaml

T = TypeVar("T")
Kinds = Mapping[str, Callable[..., Any] | str]  # text is a name of the package, imported only if a config asks for it


def _by_key(*kinds: type) -> dict[str, Callable[..., Any] | str]:
    return {config_key(kind): kind for kind in kinds}


BATCHINGS = _by_key(Buckets, Fixed, Packed, Balanced, Groups, Listed)
BATCHINGS |= {"funasr": "samplers.FunASR", "espnet": "samplers.ESPnet", "vits": "samplers.VITS"}
FIELDS = _by_key(Audio, Features, Tokens, Label, Intervals, Mask, Seeds, Aligned)
FIELDS |= {"phonemes": "tts.Phonemes", "durations": "tts.Durations", "reference": "tts.Reference"}
FIELDS |= _by_key(Array, Computed, CropStart)
FIELDS |= {"whisper": "targets.Whisper", "chat": "targets.Chat", "codes": "targets.Codes"}
FIELDS |= {"mixture": "targets.Mixture", "span_mask": "targets.SpanMask", "speakers": "targets.Speakers"}
TRANSFORMS = _by_key(*(getattr(transforms, name) for name in transforms.__all__ if name != "Transform"))
FRONT_ENDS = _by_key(
    features.Fbank,
    features.Mfcc,
    features.NemoLogMel,
    features.WhisperLogMel,
    features.VitsSpectrogram,
    features.Extractor,
)
FEATURE_TRANSFORMS = _by_key(features.Normalize, features.SpecAugment) | {
    "global_normalize": features.GlobalNormalize.from_file
}
SOURCES = ("path", "mix", "concatenate", "view")
VIEWS = (
    *("filter", "subset", "split", "windows", "pairs", "tts_select"),
    *("select", "slice", "with_column", "partition", "crop", "speeds", "join", "segments", "with_partner"),
    *("annotated", "sort", "with_layer"),
)


def read_config(
    config: str | Path | Mapping[str, Any],
    overrides: dict[str, Any],
    functions: Mapping[str, Any],
    build: Callable[..., T],
) -> T:
    """Calls `build` with the objects that a config describes."""
    title = "config" if isinstance(config, Mapping) else str(config)
    try:
        keys = dict(_mapping(config if isinstance(config, Mapping) else load_yaml(Path(config)), "the top level"))
        corpus = overrides.get("corpus")
        if isinstance(keys.get("corpus"), Mapping) and isinstance(corpus, str | Path | list | tuple):
            overrides = {**overrides, "corpus": _with_path(keys["corpus"], corpus)}
        keys = _with_functions(keys | overrides, functions)
        _check_keys(build, keys, "the top level")
        keys["corpus"] = _corpus(keys["corpus"])
        keys["batching"] = _choose(BATCHINGS, keys["batching"], "batching")
        if keys.get("fields") is not None:
            keys["fields"] = _choose_each({**Field.subclasses, **FIELDS}, keys["fields"], "fields")
        return build(**keys)
    except GrainspeechError as error:
        raise type(error)(
            str(error) if str(error).startswith((f"{title}:", f"{title} cannot")) else f"{title}: {error}"
        ) from error.__cause__


def _with_functions(value: Any, functions: Mapping[str, Any], key: Any = None) -> Any:
    """A config runs no code of its own: it can only name what the caller passes."""
    if isinstance(value, Mapping):
        return {name: _with_functions(item, functions, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_functions(item, functions) for item in value]
    if isinstance(value, str) and key in ("function", "where", "messages", "prompt") and value in functions:
        return functions[value]
    if isinstance(value, str) and key == "function":
        raise GrainspeechError(f"there is no function {value!r}. Pass from_config(..., functions={{{value!r}: ...}}).")
    return value


def _imported(kind: Callable[..., Any] | str) -> Callable[..., Any]:
    if not isinstance(kind, str):
        return kind
    module, name = kind.split(".")
    return getattr(importlib.import_module(f"grainspeech.{module}"), name)


def read_front_end(value: Any, place: str) -> Any:
    """Plain text is the name of a stored array."""
    return value if isinstance(value, str) else _choose(FRONT_ENDS, value, place)


def _with_path(corpus: Mapping[str, Any], path: Any) -> dict[str, Any]:
    """The views still apply. A mix or a concatenation takes a path for each of its corpora."""
    paths = path if isinstance(path, list | tuple) else [path]
    if "view" in corpus:
        view = corpus["view"] if isinstance(corpus["view"], Mapping) else {"path": corpus["view"]}
        return {**corpus, "view": {**view, "folders": paths}}
    if "mix" not in corpus and "concatenate" not in corpus:
        return {**corpus, "path": path}
    parts = _mapping(corpus["mix"], "corpus.mix").get("corpora") if "mix" in corpus else corpus["concatenate"]
    if not isinstance(parts, list) or len(paths) != len(parts):
        raise GrainspeechError(
            f"corpus.{'mix' if 'mix' in corpus else 'concatenate'} takes one path in place of each of its corpora."
        )
    parts = [
        _with_path(part, new) if isinstance(part, Mapping) else new for part, new in zip(parts, paths, strict=True)
    ]
    return (
        {**corpus, "mix": {**corpus["mix"], "corpora": parts}} if "mix" in corpus else {**corpus, "concatenate": parts}
    )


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
    steps: Kinds = FEATURE_TRANSFORMS if target is Features else {**transforms.Transform.subclasses, **TRANSFORMS}
    builders: dict[str, Callable[[Any, str], Any]] = {
        "transforms": functools.partial(_choose_each, steps),
        "corpus": _corpus,
        "noise": _corpus,
        "rooms": _corpus,
        "corpora": functools.partial(_each, _corpus),
        "source": read_front_end,
        "audio": functools.partial(_call, Audio),
        "tokens": functools.partial(_call, Tokens),
    }
    is_users = (
        isinstance(target, type) and issubclass(target, Field | transforms.Transform) and not target.is_built_in()
    )
    if target in (Buckets, Packed):  # their `tokens` is a number
        del builders["tokens"]
    for key in () if is_users else arguments.keys() & builders.keys():
        arguments[key] = builders[key](arguments[key], f"{place}.{key}")
    return target(**arguments)


def _choose(kinds: Kinds, value: Any, place: str) -> Any:
    """Builds `kind` or `{kind: arguments}`. An object passes through, for overrides."""
    if not isinstance(value, str | Mapping):
        return value
    chosen = {value: None} if isinstance(value, str) else value
    if len(chosen) != 1:
        raise GrainspeechError(f"{place} must have one key, with its options indented below: {', '.join(kinds)}.")
    ((kind, arguments),) = chosen.items()
    if kind not in kinds:
        raise GrainspeechError(f"unknown key {kind!r} in {place}. {suggest(str(kind), kinds)}")
    return _call(_imported(kinds[kind]), arguments, f"{place}.{kind}")


def _each(build: Callable[[Any, str], Any], values: Any, place: str) -> list[Any]:
    if not isinstance(values, list | tuple):
        raise GrainspeechError(f"{place} must be a list, with each item after a dash.")
    return [build(value, f"{place}[{i}]") for i, value in enumerate(values)]


def _choose_each(kinds: Kinds, values: Any, place: str) -> list[Any]:
    return _each(functools.partial(_choose, kinds), values, place)


def _corpus(value: Any, place: str = "corpus") -> Corpus:
    """A path, a list of paths, or one of `SOURCES` followed by views, which apply in the order written."""
    if isinstance(value, Corpus):
        return value
    keys = dict(value) if isinstance(value, Mapping) else {"path": value}
    known = (*SOURCES, "as_of", *VIEWS)
    for key in keys:
        if key not in known:
            raise GrainspeechError(f"unknown key {key!r} in {place}. {suggest(str(key), known)}")
    if len(sources := keys.keys() & set(SOURCES)) != 1:
        raise GrainspeechError(f"{place} needs the key 'path', or else one of 'mix', 'concatenate' and 'view'.")
    source = sources.pop()
    as_of = keys.pop("as_of", None)
    if as_of is not None and source != "path":
        raise GrainspeechError(f"{place}.as_of goes with 'path', and not with {source!r}.")
    corpus = _source(source, keys.pop(source), as_of, f"{place}.{source}")
    for view, arguments in keys.items():
        target = (
            functools.partial(_imported(_OTHER_VIEWS[view]), corpus) if view in _OTHER_VIEWS else getattr(corpus, view)
        )
        try:
            corpus = _call(target, _named(target, arguments), f"{place}.{view}")
        except IndexError as error:
            raise GrainspeechError(f"{place}.{view}: {error}") from None
    return corpus


def _source(kind: str, value: Any, as_of: Any, place: str) -> Corpus:
    if kind == "mix":
        return _call(Mix, value, place)
    if kind == "view":
        return _call(load_view, _named(load_view, value), place)
    return Corpus(_each(_corpus, value, place) if kind == "concatenate" else value, as_of=as_of)


def _named(target: Callable[..., Any], arguments: Any) -> Any:
    """`crop: 2` stands for `crop: {seconds: 2}`."""
    first = next(iter(inspect.signature(target).parameters.values()), None)
    if arguments is True:  # `segments: true` is no limit of 1 s
        return None
    if first is None or arguments is None or isinstance(arguments, Mapping) or first.kind == first.KEYWORD_ONLY:
        return arguments
    return {first.name: arguments}


def _split_part(
    corpus: Corpus, fractions: Any, part: Any, by: Any = None, seed: Any = 0, stable: Any = False
) -> Corpus:
    parts = corpus.split(fractions, by=by, seed=seed, stable=stable)
    if not isinstance(part, int) or not 0 <= part < len(parts):
        raise GrainspeechError(f"split: part is {part!r}; it should be from 0 to {len(parts) - 1}.")
    return parts[part]


@checked
def _slice(corpus: Corpus, stop: int | None = None, start: int | None = None, step: Count | None = None) -> Corpus:
    return corpus[start:stop:step]


def _sort(corpus: Corpus, by: Any) -> Corpus:
    return corpus.sort(*(by if isinstance(by, list) else [by]))


def _mix_of_parts(
    corpus: Corpus, by: Any, weights: Any = None, temperature: Any = 1.0, by_hours: Any = False, order: Any = "shuffled"
) -> Corpus:
    """`weights` maps values to shares."""
    parts = corpus.partition(by)
    if weights is not None and _mapping(weights, "partition.weights").keys() != parts.keys():
        raise GrainspeechError(f"partition: weights needs one for each of {brief(list(parts))}.")
    shares = weights and [weights[value] for value in parts]
    return Mix(
        list(parts.values()), shares, by="hours" if by_hours else "examples", temperature=temperature, order=order
    )


_OTHER_VIEWS: Kinds = {
    "split": _split_part,
    "slice": _slice,
    "sort": _sort,
    "partition": _mix_of_parts,
    "tts_select": "tts.select",
}
