"""Estimates a conversion's size from a few headers, before any audio is written."""

import contextlib
import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from grainspeech.base.errors import BadEntryError, GrainspeechError
from grainspeech.base.units import format_bytes
from grainspeech.conversion.recipe import Recipe, Settings
from grainspeech.conversion.run_writer import StoredFormat
from grainspeech.conversion.segments import bounds
from grainspeech.conversion.sources import Opener
from grainspeech.conversion.task import Task
from grainspeech.conversion.task_plan import ENTRY_BYTES

_SAMPLED_TASKS = 24
_SAMPLED_RECORDINGS = 4
_SHARES = {"pcm": 1.0, "fastflac": 0.65, "flac": 0.6}  # of PCM, for speech
_OPUS_BYTES_PER_SECOND = 4500  # for each channel
_SHARD_OVERHEAD = 192 << 10
_INDEX_BYTES = 200  # for each entry
_LONGEST_PROBE = 3600  # seconds decoded to measure a file whose header gives no length


def smaller_output(settings: Settings) -> str:
    smaller = {"pcm": "fastflac (about 62 % of PCM, and nearly as fast)", "fastflac": "flac, opus or original"}
    codecs = (smaller | {"flac": "opus or original"}).get(settings.codec)
    ways = [f"--codec {codecs}"] if codecs else []
    return " or ".join(["Free some space", *(f"pass {way}" for way in ways), "a lower --sample-rate"]) + "."


def estimate_bytes(tasks: list[Task]) -> int:
    sampled = tasks[:: -(-len(tasks) // _SAMPLED_TASKS)]
    growth = sum(_growth(task) * task.weight for task in sampled) / sum(task.weight for task in sampled)
    return round(growth * sum(task.weight for task in tasks)) + _SHARD_OVERHEAD * len(tasks)


def check_space(tasks: list[Task], output: Path) -> int:
    needed = estimate_bytes(tasks)
    free = shutil.disk_usage(output).free
    if needed > free:
        raise GrainspeechError(
            f"{output} needs about {format_bytes(needed)} more, and its disk has {format_bytes(free)} free. "
            + smaller_output(tasks[0].settings)
        )
    return needed


def _growth(task: Task) -> float:
    """Bytes written for each byte of the task's weight, judged by its first recordings."""
    written, weight = 0.0, 0
    with Opener() as opener, contextlib.closing(task.recipes()) as recipes:
        groups = itertools.groupby(recipes, key=Recipe.recording)
        for _, group in itertools.islice(groups, _SAMPLED_RECORDINGS):
            with contextlib.suppress(BadEntryError):  # the task will report it
                if size := measure(opener, group, task.settings):
                    written, weight = written + size.written[task.settings.codec], weight + size.weight
    return written / weight if weight else 1.0


class Size(NamedTuple):
    """The duration of one recording's entries, and the bytes that storing them would take."""

    seconds: float
    written: dict[str, float]  # bytes under each codec
    weight: int


def measure(opener: Opener, group: Iterator[Recipe], settings: Settings) -> Size | None:
    """Of the entries of one recording. None if that would take a command or a mix."""
    head = next(group)
    if not head.sources or any(source.access in ("command", "lhotse") for source in head.sources):
        return None
    size = sum(source.size or os.path.getsize(source.path) for source in head.sources)
    arrays = 0
    with opener.open_audio(head.sources) as decoder:
        stored_format = StoredFormat(decoder, head.channels, settings)
        total = decoder.declared
        if total is None:
            decoder.skip_to(_LONGEST_PROBE * decoder.rate)
            total = decoder.position
    samples = end = entries = 0
    for recipe in itertools.chain([head], group):
        arrays += sum(array.source.size for array in recipe.arrays.values())
        start, stop = bounds(recipe.segment, decoder.rate)
        samples += max(min(stop, total) - max(start, end), 0)
        end = max(end, min(stop, total))
        entries = entries + 1
    seconds = samples / decoder.rate
    pcm = seconds * stored_format.rate * stored_format.frame_bytes
    opus = seconds * stored_format.channels * _OPUS_BYTES_PER_SECOND
    written = {name: pcm * share for name, share in _SHARES.items()} | {
        "opus": opus,
        "original": size * samples / max(total, 1),
    }
    written = {codec: audio + arrays + entries * _INDEX_BYTES for codec, audio in written.items()}
    return Size(seconds, written, size + arrays + entries * ENTRY_BYTES)
