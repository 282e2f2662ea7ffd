"""Verification trials: NeMo pair manifests, VoxCeleb lists (`1 a.wav b.wav`) and Kaldi's (`a b target`)."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from grainspeech.formats.entries.entry import Entry, Item, ReadOptions, Rejected, attempt, name_from_path
from grainspeech.formats.entries.paths import Finder, is_audio_name
from grainspeech.formats.nemo.manifests import AUDIO_KEYS
from grainspeech.formats.parsing.json_objects import looks_like_json, read_objects
from grainspeech.formats.parsing.text_files import read_lines

_KALDI_LABELS = {"target": 1, "nontarget": 0}


class Trial(NamedTuple):
    place: str
    names: list[str]  # two paths or ids
    columns: dict[str, Any]


def is_trial_line(line: str) -> bool:
    fields = line.split()
    return len(fields) == 3 and fields[0] in ("0", "1") and all(map(is_audio_name, fields[1:]))


def read_trials(path: Path, encoding: str | None) -> Iterator[Trial | Rejected]:
    if looks_like_json(path, encoding):
        for item in read_objects(path, encoding):
            yield item if isinstance(item, Rejected) else _from_object(*item)
        return
    for number, line in read_lines(path, encoding):
        place = f"{path}:{number}"
        fields = line.split()
        if len(fields) == 3 and fields[2] in _KALDI_LABELS:
            yield Trial(place, fields[:2], {"label": _KALDI_LABELS[fields[2]]})
        elif len(fields) == 3 and fields[0] in ("0", "1"):
            yield Trial(place, fields[1:], {"label": int(fields[0])})
        elif len(fields) == 2:
            yield Trial(place, fields, {})
        else:
            yield Rejected(place, "a trial is 0 or 1 and two paths, or two ids and target or nontarget")


def _from_object(place: str, row: dict[str, Any]) -> Trial | Rejected:
    names = next((row[key] for key in AUDIO_KEYS if key in row), None)
    if not isinstance(names, list) or len(names) != 2 or not all(isinstance(name, str) for name in names):
        return Rejected(place, "audio_filepath must be a list of two paths")
    # Both recordings are used whole, so these two select nothing.
    return Trial(place, names, {key: row[key] for key in row if key not in (*AUDIO_KEYS, "offset", "duration")})


def read_pairs(paths: list[Path], options: ReadOptions) -> Iterator[Item]:
    """Each recording that the trials name, once. `Corpus.pairs` then makes the pairs."""
    seen = set()
    for path in paths:
        finder = Finder(path, options)
        for trial in read_trials(path, options.encoding):
            if isinstance(trial, Rejected):
                yield trial
                continue
            for written in trial.names:
                if written not in seen:
                    seen.add(written)
                    yield attempt(trial.place, _entry, trial.place, written, finder)


def _entry(place: str, written: str, finder: Finder) -> Entry:
    return Entry(place, (finder.source(written),), {"path": written}, name=name_from_path(written))
