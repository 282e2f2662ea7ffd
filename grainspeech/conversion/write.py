"""`write_corpus`: the entry point for examples made in Python."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
import soundfile
import xxhash

from grainspeech.audio.samples import narrowest
from grainspeech.conversion import pipeline
from grainspeech.conversion.recipe import Codec, Settings
from grainspeech.conversion.summary import Summary
from grainspeech.errors import BadEntryError, brief
from grainspeech.formats.entry import (
    Array,
    Entry,
    Item,
    Segment,
    Source,
    attempt,
    name_from_path,
    parse_id,
    parse_number,
)
from grainspeech.options import Channels, Count, Positive, checked
from grainspeech.store.column_types import plain_value
from grainspeech.store.folders import locate

_MAX_CHANNELS = 256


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
    on_error: Literal["fail", "skip"] = "fail",
    overwrite: bool = False,
    workers: Count | None = None,
    progress: bool | None = None,
) -> Summary:
    """Writes a corpus from dicts, one at a time. Other arguments are as for `convert`.

    Args:
      examples: Each has `audio`: a path, the bytes of an audio file, or an int16 or float array of shape
        (samples,) or (samples, channels) with its `sample_rate`. With a path or bytes, an `offset`,
        with or without `duration`, selects a segment. `id` is optional. Other numpy arrays become named arrays, frames
        first, and everything else becomes a column.
      frame_rates: Frames a second of the named arrays that are series in time.
    """
    settings = Settings(codec, sample_rate, channels, float32)
    job = pipeline.Job("write_corpus", locate(output), settings, on_error == "skip", overwrite, workers, progress)
    return pipeline.run(job, _items(examples, job.workspace.root / "inline.bin", frame_rates or {}))


def _items(examples: Iterable[Any], path: Path, frame_rates: Mapping[str, float]) -> Iterator[Item]:
    """Data held in memory waits in one file, so that it takes the same route as any other."""
    with open(path, "wb") as file:
        for number, example in enumerate(examples):
            place = f"examples[{number}]"
            yield attempt(place, _entry, place, str(number), example, file, frame_rates)


def _spool(file: BinaryIO, data: bytes) -> Source:
    start = file.tell()
    return Source("inline", file.name, start, file.write(data), xxhash.xxh3_128_hexdigest(data))


def _entry(place: str, name: str, example: Any, file: BinaryIO, frame_rates: Mapping[str, float]) -> Entry:
    if not isinstance(example, Mapping) or example.get("audio") is None:
        raise BadEntryError(f"an example is a dict with the key 'audio', and this is {brief(example)}")
    fields = dict(example)
    audio = fields.pop("audio")
    entry = Entry(place, (), {}, parse_id(plain_value(fields.pop("id", None))), name)
    if isinstance(audio, str | os.PathLike | bytes):
        start, duration = (parse_number(key, fields.get(key)) for key in ("offset", "duration"))
        if start is not None:
            fields.pop("duration", None)
            entry.segment = Segment(start=max(start, 0.0), extent=duration)
    if isinstance(audio, str | os.PathLike):
        entry.sources = (Source("file", os.path.abspath(audio)),)
        entry.name = name_from_path(os.fspath(audio), entry.segment.start)
    else:
        entry.sources = (_spool(file, audio if isinstance(audio, bytes) else _to_file(audio, fields)),)
    for key, value in fields.items():
        if hasattr(value, "__array__") and np.ndim(value):
            entry.arrays[str(key)] = Array("npy", _spool(file, _to_npy(key, value)), frame_rates.get(key, 0.0))
        elif value is not None:  # it may stand for an array that this example lacks
            entry.columns[str(key)] = plain_value(value)
    return entry


def _to_file(audio: Any, fields: dict[str, Any]) -> bytes:
    rate = parse_number("sample_rate", fields.pop("sample_rate", None))
    if not rate or not 0 < rate < 2**31 or not rate.is_integer():
        raise BadEntryError("audio given as samples needs a sample_rate, in whole Hz")
    for measured in ("num_samples", "channels", "duration"):  # so that a Corpus's own examples can be passed
        fields.pop(measured, None)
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
    soundfile.write(file, signal, int(rate), "PCM_16" if signal.dtype == np.int16 else "FLOAT", format="AU")
    return file.getvalue()


def _to_npy(key: str, value: Any) -> bytes:
    file = io.BytesIO()
    try:
        np.save(file, np.asarray(value), allow_pickle=False)
    except (ValueError, TypeError, RuntimeError) as error:
        raise BadEntryError(f"{key} is not an array of numbers ({error})") from None
    return file.getvalue()
