"""`write_corpus`: the entry point for examples made in Python."""

import io
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
import soundfile
import xxhash

from grainspeech.audio.samples import narrowest
from grainspeech.base.errors import BadEntryError, brief
from grainspeech.base.options import Channels, Count, Name, Positive, checked
from grainspeech.conversion import pipeline
from grainspeech.conversion.recipe import Codec, Settings
from grainspeech.conversion.scan import SecondName
from grainspeech.conversion.summary import Summary
from grainspeech.conversion.turns import with_transcripts
from grainspeech.formats.entries.entry import (
    ArraySource,
    Entry,
    Item,
    Rule,
    Source,
    SourceRange,
    attempt,
    name_from_path,
    parse_id,
    parse_number,
)
from grainspeech.store.column_types import plain_value
from grainspeech.store.folders import locate

_MAX_CHANNELS = 256
_SPAN_KEYS = ("file", "start", "end", "channel")
_UNCUT = (
    "Examples with a 'start' and an 'end' beside their file, which are stored as columns and cut nothing "
    "(to cut, give 'audio' as {'file': ..., 'start': ..., 'end': ...})"
)
_CLOCK_RATE = 16000  # that times an example without audio


@checked
def write_corpus(
    examples: Iterable[Any],
    output: str | Path,
    *,
    codec: Codec = "pcm",
    sample_rate: Count | None = None,
    channels: Channels | None = None,
    float32: bool = False,
    frame_rates: Mapping[str, Positive] | None = None,
    streams: Mapping[SecondName, Name] | Sequence[SecondName] = (),
    on_error: Literal["fail", "skip"] = "fail",
    overwrite: bool = False,
    workers: Count | None = None,
    progress: bool | None = None,
    id_prefix: str = "",
) -> Summary:
    """Writes a corpus from dicts, one at a time. Other arguments are as for `convert`.

    Args:
      examples: Each has `audio`: a path, the bytes of an audio file, or an int16 or float array of shape
        (samples,) or (samples, channels) with its `sample_rate`. A part of a file is `{"file": path, "start": seconds,
        "end": seconds, "channel": number or list}`, in which only `file` is needed. With a path or bytes, an `offset`,
        with or without `duration`, selects a segment too. `id` is optional. Other numpy arrays become named arrays,
        frames first, and everything else becomes a column. An example that has arrays needs no audio: it lasts its
        `duration`, or as long as its first array with a frame rate. One of text alone has `audio` None.
      frame_rates: Frames a second of the named arrays that are series in time.
      streams: The keys that hold second recordings, in any form that `audio` can have; or a mapping from names to keys.

    >>> examples = ({"audio": np.zeros(800), "clean": np.zeros(800), "sample_rate": 8000} for _ in range(3))
    >>> gs.write_corpus(examples, "written", streams=["clean"], workers=1).examples
    3
    """
    settings = Settings(codec, sample_rate, channels, float32)
    job = pipeline.Job("write_corpus", locate(output), settings, on_error == "skip", overwrite, workers, progress)
    job = job._replace(id_prefix=id_prefix)
    keys = streams if isinstance(streams, Mapping) else {name: name for name in streams}
    items = _items(examples, job.workspace.root / "inline.bin", frame_rates or {}, keys)
    summary = pipeline.run(job, with_transcripts(items, settings))
    if _UNCUT in summary.notes:
        warnings.warn(f"{_UNCUT}: {summary.notes[_UNCUT]:,}", stacklevel=1)
    return summary


def _items(
    examples: Iterable[Any], path: Path, frame_rates: Mapping[str, float], streams: Mapping[str, str]
) -> Iterator[Item]:
    """Data held in memory waits in one file, so that it takes the same route as any other."""
    with open(path, "wb") as file:
        for number, example in enumerate(examples):
            place = f"examples[{number}]"
            yield attempt(place, _entry, place, str(number), example, file, frame_rates, streams)


def _spool(file: BinaryIO, data: bytes) -> Source:
    start = file.tell()
    size = file.write(data)
    file.flush()  # its channels may be counted at once
    return Source("inline", file.name, start, size, xxhash.xxh3_128_hexdigest(data))


def _is_file(audio: Any) -> bool:
    return isinstance(audio, str | os.PathLike | bytes)


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") and np.ndim(value) > 0


def _source(audio: Any, sample_rate: Any, file: BinaryIO) -> Source:
    if isinstance(audio, str | os.PathLike):
        return Source("file", os.path.abspath(audio))
    return _spool(file, audio if isinstance(audio, bytes) else _to_file(audio, sample_rate))


def _span(audio: Mapping[str, Any]) -> tuple[str, SourceRange, tuple[int, ...] | None]:
    """The file, the stretch and the channels that a dict names."""
    if not isinstance(audio.get("file"), str | os.PathLike) or audio.keys() - _SPAN_KEYS:
        raise BadEntryError(
            f"a part of a file has a path as 'file', and any of {_SPAN_KEYS[1:]}; this is {brief(audio)}"
        )
    start = parse_number("start", audio.get("start")) or 0.0
    end = parse_number("end", audio.get("end"))
    if start < 0 or (end is not None and end <= start):
        raise BadEntryError(f"it starts at {start:g} s and ends at {end} s")
    given = audio.get("channel")
    channels = None if given is None else np.atleast_1d(given)
    if channels is not None and (channels.ndim != 1 or channels.dtype.kind not in "iu" or not channels.size):
        raise BadEntryError(f"channel is {brief(given)}; it must be a whole number, from 0, or a list of them")
    picked = None if channels is None else tuple(channels.tolist())
    return os.fspath(audio["file"]), SourceRange(Rule.ENDS, start, end), picked


def _entry(
    place: str, name: str, example: Any, file: BinaryIO, frame_rates: Mapping[str, float], streams: Mapping[str, str]
) -> Entry:
    fields = dict(example) if isinstance(example, Mapping) else {}
    is_silent = "audio" in fields and fields["audio"] is None
    audio = fields.pop("audio", None)
    sample_rate = fields.get("sample_rate")
    recordings = {stream: fields.pop(key, None) for stream, key in streams.items()}
    has_arrays = any(map(_is_array, fields.values()))
    if audio is None and not has_arrays and not is_silent:
        raise BadEntryError(f"an example is a dict with the key 'audio', or with arrays, and this is {brief(example)}")
    entry = Entry(place, (), {}, parse_id(plain_value(fields.pop("id", None))), name)
    if audio is None and not has_arrays:
        entry.rate, entry.notes = _CLOCK_RATE, ("Examples with no audio and no arrays, stored as columns alone",)
    elif audio is None:
        _time_by_arrays(entry, fields, frame_rates)
    elif isinstance(audio, Mapping):
        path, entry.segment, entry.channels = _span(audio)
        entry.sources = (_source(path, None, file),)
        entry.name = name_from_path(path, entry.segment.start)
    else:
        entry.sources = (_source(audio, sample_rate, file),)
    if _is_file(audio):
        start, duration = (parse_number(key, fields.get(key)) for key in ("offset", "duration"))
        if start is not None:
            fields.pop("duration", None)
            entry.segment = SourceRange(start=max(start, 0.0), extent=duration)
        elif {"start", "end"} <= fields.keys():
            entry.notes += (_UNCUT,)
        if not isinstance(audio, bytes):
            entry.name = name_from_path(os.fspath(audio), entry.segment.start)
    elif not isinstance(audio, Mapping):
        for measured in ("sample_rate", "num_samples", "channels", "duration"):  # as a Corpus's own examples have
            fields.pop(measured, None)
    for key, value in fields.items():
        if _is_array(value):
            entry.arrays[str(key)] = ArraySource("npy", _spool(file, _to_npy(key, value)), frame_rates.get(key, 0.0))
        elif value is not None:  # it may stand for an array that this example lacks
            entry.columns[str(key)] = plain_value(value)
    for stream, recording in recordings.items():
        if recording is None:
            entry.notes += (f"Examples with no {streams[stream]!r}, stored without the recording {stream!r}",)
        elif isinstance(recording, Mapping):
            path, segment, picked = _span(recording)
            entry.arrays[stream] = ArraySource("recording", _source(path, None, file), segment=segment, channels=picked)
        elif _is_file(recording) and audio is not None:
            entry.arrays[stream] = entry.recording_beside(_source(recording, sample_rate, file))
        else:
            entry.arrays[stream] = ArraySource("recording", _source(recording, sample_rate, file))
    return entry


def _time_by_arrays(entry: Entry, fields: Mapping[str, Any], frame_rates: Mapping[str, float]) -> None:
    timed = (len(value) / frame_rates[key] for key, value in fields.items() if key in frame_rates and _is_array(value))
    if seconds := parse_number("duration", fields.get("duration")) or next(timed, None):
        if seconds < 0:
            raise BadEntryError(f"duration is {seconds:g}; it cannot be negative")
        entry.rate = _whole_rate(fields.get("sample_rate") or _CLOCK_RATE)
        entry.segment = SourceRange(extent=seconds)
    else:
        entry.notes += ("Examples with no audio, duration or frame rate, in which a frame counts as a second",)


def _whole_rate(sample_rate: Any) -> int:
    rate = parse_number("sample_rate", sample_rate)
    if not rate or not 0 < rate < 2**31 or not rate.is_integer():
        raise BadEntryError("audio given as samples needs a sample_rate, in whole Hz")
    return int(rate)


def _to_file(audio: Any, sample_rate: Any) -> bytes:
    rate = _whole_rate(sample_rate)
    signal = np.asarray(audio)
    signal = signal[:, None] if signal.ndim == 1 else signal
    if (
        signal.ndim != 2
        or not 0 < signal.shape[1] <= _MAX_CHANNELS
        or (signal.dtype != np.int16 and signal.dtype.kind != "f")
    ):
        raise BadEntryError(
            f"audio is {signal.dtype} of shape {np.shape(audio)}; "
            "it must be int16 or float, (samples,) or (samples, channels)"
        )
    signal = narrowest(signal)
    file = io.BytesIO()
    # Sun's format, unlike a float WAV, carries no time of writing.
    soundfile.write(file, signal, rate, "PCM_16" if signal.dtype == np.int16 else "FLOAT", format="AU")
    return file.getvalue()


def _to_npy(key: str, value: Any) -> bytes:
    file = io.BytesIO()
    try:
        np.save(file, np.asarray(value), allow_pickle=False)
    except (ValueError, TypeError, RuntimeError) as error:
        raise BadEntryError(f"{key} is not an array of numbers ({error})") from None
    return file.getvalue()
