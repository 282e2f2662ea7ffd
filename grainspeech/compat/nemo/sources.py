"""The sources of a Lhotse-style NeMo section, as one corpus or a Mix."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from grainspeech.base import frozen
from grainspeech.base.errors import GrainspeechError, brief
from grainspeech.compat.nemo.cache import expand
from grainspeech.compat.nemo.section import Section
from grainspeech.corpus.corpus import Corpus, view_of
from grainspeech.corpus.mix import Mix
from grainspeech.formats.parsing.yaml_files import load_yaml

Convert = Callable[[list[Any], str], Corpus]  # from inputs and their format
Maker = Callable[[Convert], Corpus]  # every key is taken first, so that nothing is converted for a refused config
# Each type's key, and our format for it.
_TYPES = {
    "lhotse": ("cuts_path", "lhotse"),
    "lhotse_shar": ("shar_path", "shar"),
    "nemo": ("manifest_filepath", "nemo"),
    "nemo_tarred": ("manifest_filepath", "nemo"),
    "parquet": ("manifest_filepath", "parquet"),
}
_MOST_NESTED = 16


class Inherited(NamedTuple):
    text_field: str
    lang_field: str
    tags: Mapping[str, Any]
    temperatures: Any  # one number, or one for each depth from here on
    depth: int = 0


def read_sources(section: Section, accept_streaming: Callable[[Section], None], converted: Corpus | None) -> Maker:
    fields = section.take("text_field", "text"), section.take("lang_field", "lang")
    inherited = Inherited(*fields, {}, section.take("reweight_temperature", 1))
    given = {key: section.take(key) for key in ("input_cfg", "cuts_path", "shar_path", "manifest_filepath")}
    tars = section.take("tarred_audio_filepaths", [])
    if converted is not None:
        listed = (item for paths in given.values() if isinstance(paths, list) for item in paths)
        if given["input_cfg"] or any(_weight_of(item) is not None for item in listed):
            raise GrainspeechError(
                "corpus= would lose the weights and tags of the section's sources. Leave it out, or take the sources "
                "out of the section and pass a gs.Mix."
            )
        return lambda convert: _labelled(converted, inherited)
    if given["input_cfg"]:
        return _group(section, given["input_cfg"], inherited, accept_streaming)
    if given["shar_path"] and given["cuts_path"]:
        make = _source(given["shar_path"], [], "shar", inherited)
        return lambda convert: corrected(make(convert), frozen.NEMO_SHAR)
    for key, format in _TYPES.values():
        if given[key]:
            return _source(given[key], tars, format, inherited)
    return _needs_a_corpus


def corrected(corpus: Corpus, correction: frozen.Correction) -> Corpus:
    """Notes on a corpus that a correction bears on it, so that the state of an earlier release still restores."""
    for part in getattr(corpus, "corpora", []):  # the views of a Mix are made from its parts
        view_of(part).corrections |= {correction}
    view_of(corpus).corrections |= {correction}
    return corpus


def _shar_cuts(fields: Mapping[str, Any]) -> Any:
    """The cuts files of a mapping from Shar's fields to their shards. The other fields are read from beside them."""
    if "cuts" not in fields:
        raise GrainspeechError(f"shar_path is a mapping, so it needs the key 'cuts'. It has {list(fields)}.")
    folders = {name: {path.resolve().parent for path in expand(paths)} for name, paths in fields.items()}
    if apart := [name for name in fields if folders[name] != folders["cuts"]]:
        raise GrainspeechError(f"shar_path: the shards of {apart[0]!r} must be beside the cuts. Link them there.")
    return fields["cuts"]


def _needs_a_corpus(convert: Convert) -> Corpus:
    raise GrainspeechError("The NeMo config needs input_cfg, cuts_path, shar_path or manifest_filepath.")


def _group(section: Section, items: Any, inherited: Inherited, accept_streaming: Callable[[Section], None]) -> Maker:
    items = load_yaml(Path(items)) if isinstance(items, str) else items
    if not isinstance(items, list) or not items or inherited.depth > _MOST_NESTED:
        raise GrainspeechError(f"{section.place}input_cfg must be a list of sources, and is {brief(items)}.")
    makers, weights = [], []
    for number, keys in enumerate(items):
        item = section.inner(keys, f"input_cfg[{number}]")
        weights.append(item.take("weight"))
        makers.append(_item(item, inherited, accept_streaming))
        item.finish()
    if len({weight is None for weight in weights}) > 1:
        raise GrainspeechError(f"In {section.place}input_cfg, either every item has a weight or none has.")
    temperatures = inherited.temperatures
    if isinstance(temperatures, list) and inherited.depth >= len(temperatures):
        raise GrainspeechError(f"reweight_temperature has {len(temperatures)} values, and input_cfg is nested deeper.")
    exponent = temperatures[inherited.depth] if isinstance(temperatures, list) else temperatures
    numbers = [exponent, *(weight for weight in weights if weight is not None)]
    if not all(isinstance(number, int | float) and number >= 0 for number in numbers):
        raise GrainspeechError(f"The weights and temperature of {section.place}input_cfg must be numbers, from 0.")
    shares = [1 if weight is None else weight and weight**exponent for weight in weights]
    return lambda convert: _mixed([make(convert) for make in makers], shares)


def _item(item: Section, outer: Inherited, accept_streaming: Callable[[Section], None]) -> Maker:
    tags = item.take("tags", {})
    item.inner(tags, "tags")  # refuses what is not a mapping
    inherited = outer._replace(
        text_field=item.take("text_field", outer.text_field),
        lang_field=item.take("lang_field", outer.lang_field),
        tags={**tags, **outer.tags},
        depth=outer.depth + 1,
    )
    accept_streaming(item)
    item.accept("shuffle")  # a Mix always does, and one corpus goes by the section's
    if (input_type := item.require("type")) == "group":
        return _group(item, item.require("input_cfg"), inherited, accept_streaming)
    if input_type not in _TYPES:
        raise GrainspeechError(
            f"Loader.from_nemo cannot read {item.place}type {input_type!r}, only group and {list(_TYPES)}."
        )
    key, format = _TYPES[input_type]
    return _source(item.require(key), item.take("tarred_audio_filepaths", []), format, inherited)


def _source(paths: Any, tars: Any, format: str, inherited: Inherited) -> Maker:
    """Paths may be `[path, weight]` pairs, each with its own tars."""
    if isinstance(paths, Mapping) and format == "shar":
        return lambda convert: _labelled(convert([_shar_cuts(paths)], format), inherited)
    listed = paths.split(",") if isinstance(paths, str) and "{" not in paths else paths
    if not isinstance(listed, list) or len(listed) == 1:
        return lambda convert: _labelled(convert([_without_weight(listed), tars], format), inherited)
    if tars and (not isinstance(tars, list) or len(tars) != len(listed)):
        raise GrainspeechError(f"tarred_audio_filepaths needs an entry for each of {len(listed)} manifests.")

    def make(convert: Convert) -> Corpus:
        inputs = zip(map(_without_weight, listed), tars or [[]] * len(listed), strict=True)
        corpora = [_labelled(convert(list(pair), format), inherited) for pair in inputs]
        weights = list(map(_weight_of, listed))
        if not any(weights):
            return Corpus(corpora)
        return _mixed(
            corpora, [len(one) if given is None else given for one, given in zip(corpora, weights, strict=True)]
        )

    return make


def _weight_of(item: Any) -> float | None:
    return item[1] if isinstance(item, list) and len(item) == 2 and isinstance(item[1], int | float) else None


def _without_weight(item: Any) -> Any:
    if isinstance(item, list) and len(item) != 1 and _weight_of(item) is None:
        raise GrainspeechError(f"A source is a path, [path] or [path, weight], and one is {brief(item)}.")
    return _without_weight(item[0]) if isinstance(item, list) else item


def _mixed(corpora: list[Corpus], weights: list[float]) -> Corpus:
    return corpora[0] if len(corpora) == 1 else Mix(corpora, weights, order="shuffled")


def _labelled(corpus: Corpus, inherited: Inherited) -> Corpus:
    if inherited.text_field != "text":
        corpus = corpus.with_column("text", corpus.column(inherited.text_field))
    if inherited.lang_field != "lang" and inherited.lang_field in corpus.columns:
        corpus = corpus.with_column("lang", corpus.column(inherited.lang_field))
    for name, value in inherited.tags.items():
        corpus = corpus.with_column(name, [value] * len(corpus))
    return corpus
