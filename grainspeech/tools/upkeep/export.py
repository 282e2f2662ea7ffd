"""Writes a corpus back out as audio files and a NeMo or Lhotse manifest."""

import contextlib
import functools
import gzip
import json
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import soundfile
from tqdm import tqdm

from grainspeech.audio.samples import narrowest
from grainspeech.base.errors import BadEntryError, DamageError, GrainspeechError
from grainspeech.base.options import checked
from grainspeech.clock.pieces import Pieces
from grainspeech.clock.recording import Recording
from grainspeech.corpus.columns.shown import TRANSCRIPT_COLUMNS, follows_clock
from grainspeech.corpus.corpus import Corpus, view_of
from grainspeech.corpus.example import ExampleList
from grainspeech.corpus.views.channels import has_turns_by_channel
from grainspeech.corpus.views.example_map import Draw
from grainspeech.formats.nemo.manifests import AUDIO_KEYS
from grainspeech.store.column_tables import python_values
from grainspeech.store.files import replacing
from grainspeech.store.index import RESERVED_COLUMNS
from grainspeech.store.layout import Encoding
from grainspeech.supervisions.labels import SUMMARY_COLUMNS
from grainspeech.supervisions.supervision import Supervision, parse_supervisions

Row = dict[str, Any]
_FILES_PER_FOLDER = 10_000


@checked
def export(corpus: Corpus | str | Path, output: Path, *, format: Literal["nemo", "lhotse"] = "nemo") -> Path:
    """Writes a corpus or a view into a new folder as WAV files, `.npy` arrays and a manifest, which it returns.

    The WAV files hold exactly the examples' samples. The manifest is written last.

    >>> gs.export(corpus[:3], "exported", format="lhotse").name
    'cuts.jsonl.gz'
    """
    corpus = corpus if isinstance(corpus, Corpus) else Corpus(corpus)
    if view_of(corpus).time.is_random or view_of(corpus).partners:
        raise GrainspeechError("export cannot write crops, partners or pairs, which are not one fixed recording each.")
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise GrainspeechError(f"{output} is not an empty folder. Name a new one.")
    output = output.absolute()
    manifest = output / ("manifest.jsonl" if format == "nemo" else "cuts.jsonl.gz")
    view = view_of(corpus)
    describe = _nemo_line if format == "nemo" else functools.partial(_lhotse_cut, has_turns_by_channel(view))
    try:
        output.mkdir(parents=True, exist_ok=True)
        with (
            replacing(manifest) as temporary,
            (open if format == "nemo" else gzip.open)(temporary, "wt", encoding="utf-8") as file,
        ):
            for index, row in tqdm(
                _rows(corpus), "Exporting", len(corpus), leave=False, unit=" examples", disable=None
            ):
                # Ids are users' text. The number keeps names apart, and only plain characters reach the disk.
                plain = re.sub(r"[^A-Za-z0-9_-]+", "_", row["id"])[:80]
                stem = output / "data" / f"{index // _FILES_PER_FOLDER:04d}" / f"{index:08d}_{plain}"
                stem.parent.mkdir(parents=True, exist_ok=True)
                try:
                    examples = ExampleList(view, np.array([index]), Draw.of(0, 0, np.array([index])))
                    audio = _write_audio(examples.clock, stem)
                    arrays = _write_streams(examples, stem)
                    row = {name: value for name, value in (row | _shown_labels(examples)).items() if value is not None}
                except DamageError as error:
                    raise view.named(error, index) from None
                print(json.dumps(describe(row, audio, arrays, output), ensure_ascii=False), file=file)
    except (OSError, soundfile.LibsndfileError) as error:
        raise GrainspeechError(f"Exporting into {output} failed: {error}.") from None
    return manifest


def _shown_labels(examples: ExampleList) -> Row:
    """Those that go with the example's own audio. A text whose words are not known is an error."""
    (example,) = examples
    return {name: example[name] for name in TRANSCRIPT_COLUMNS if follows_clock(examples.view, name)}


def _rows(corpus: Corpus) -> Iterator[tuple[int, Row]]:
    view = view_of(corpus)
    for indices in view.chunks():
        columns = [python_values(view, name, indices) for name in corpus.columns]
        for index, *values in zip(indices.tolist(), *columns, strict=True):
            yield index, dict(zip(corpus.columns, values, strict=True))


@contextlib.contextmanager
def _finding_the_cause(path: Path) -> Iterator[None]:
    """libsndfile and numpy say only that a write was short. One more write makes the system say why."""
    try:
        yield
    except (soundfile.LibsndfileError, AssertionError, OSError):
        with open(path, "ab") as file:
            file.write(bytes(1 << 20))
        raise


def _write_audio(clock: Pieces, stem: Path) -> Path | None:
    if (clock.spans["encoding"] == Encoding.ABSENT).any():
        return None
    audio = Recording(clock)
    path = stem.with_name(f"{stem.name}.wav")
    is_int16 = all(narrowest(part).dtype == np.int16 for part in audio.parts())
    container = "WAV" if len(audio) * audio.stored_channels * 4 < 2**31 else "RF64"
    subtype = "PCM_16" if is_int16 else "FLOAT"
    with (
        _finding_the_cause(path),
        soundfile.SoundFile(path, "w", audio.rate, audio.stored_channels, subtype, format=container) as file,
    ):
        for part in audio.parts():
            file.write(narrowest(part) if is_int16 else part)
    return path


class _Written(NamedTuple):
    """A named array's or a second recording's file."""

    path: Path
    shape: tuple[int, ...]
    rate: float
    is_audio: bool


def _write_streams(examples: ExampleList, stem: Path) -> dict[str, _Written]:
    written, clock = {}, examples.clock
    for name in clock.stores.arrays:
        if not clock.stores.has_array(clock.rows, name).all():
            continue
        rate = float(clock.stores.spans(clock.rows, name)["rate"][0])
        if name in clock.stores.recordings:
            audio = clock.on(name)
            path = _write_audio(audio, stem.with_suffix(f".{name}")) or stem
            written[name] = _Written(path, (int(audio.lengths[0]), int(audio.widths[0])), rate, True)
        elif not rate and not clock.is_whole:
            warnings.warn(f"export leaves out {name!r}, which has no frame rate to follow this view by.", stacklevel=1)
        elif (values := examples.stream(name, 0)) is not None:
            with _finding_the_cause(path := stem.with_suffix(f".{name}.npy")):
                np.save(path, values)
            written[name] = _Written(path, values.shape, rate, False)
    return written


def _nemo_line(row: Row, audio: Path | None, arrays: dict[str, Any], output: Path) -> Row:
    line = {"audio_filepath": str(audio.relative_to(output))} if audio else {}
    line |= {"duration": row["duration"], "id": row["id"]}
    line |= {f"{name}_filepath": str(path.relative_to(output)) for name, (path, *_) in arrays.items()}
    for name, value in row.items():
        if name not in RESERVED_COLUMNS:
            # These describe the source, and NeMo would apply them to the new file.
            while name in (*AUDIO_KEYS, "offset", "shard_id") or name in line:
                name = f"source_{name}"
            line[name] = value
    return line


def _lhotse_recording(name: str, path: Path, rate: int, samples: int, channels: int) -> Row:
    sources = [{"type": "file", "channels": list(range(channels)), "source": str(path)}]
    return {"id": name, "sources": sources, "sampling_rate": rate, "num_samples": samples, "duration": samples / rate}


def _as_supervisions(value: Any) -> list[Supervision]:
    """None at all if the column holds something else."""
    try:
        return parse_supervisions(value)
    except BadEntryError:
        return []


def _lhotse_supervision(turn: Supervision, name: str, recording: str, channels: list[int]) -> Row:
    """Keys that Lhotse lacks go into `custom`. A supervision is on all channels unless it names some that exist."""
    custom = (turn.custom or {}) | turn.other_keys if turn.other_keys else turn.custom
    alignment = turn.alignment and {
        kind: [item._replace(other_keys=None) for item in items] for kind, items in turn.alignment.items()
    }
    fields = turn._replace(custom=custom, alignment=alignment, other_keys=None).as_dict()
    own = list(turn.channel) if turn.channel and set(turn.channel) <= set(channels) else channels
    fields |= {"id": turn.id or name, "recording_id": recording, "channel": own if len(channels) > 1 else 0}
    return {key: value for key, value in fields.items() if value is not None}


def _lhotse_cut(has_channels: bool, row: Row, audio: Path | None, arrays: dict[str, Any], output: Path) -> Row:
    """`has_channels` is whether the corpus's supervisions say which channel they are on."""
    name = row["id"]
    duration = row["duration"]
    channels = list(range(max(row["channels"], 1)))
    channel = channels if len(channels) > 1 else 0
    cut: Row = {
        "id": name,
        "start": 0.0,
        "duration": duration,
        "channel": channel,
        "type": "MultiCut" if channel else "MonoCut",
    }
    custom = {key: value for key, value in row.items() if key not in RESERVED_COLUMNS}
    if turns := _as_supervisions(row.get("supervisions")):
        del custom["supervisions"]
        if len(turns) == 1:  # a label that only the example has
            turns = [turns[0]._replace(**{key: str(custom[key]) for key in SUMMARY_COLUMNS if key in custom})]  # type: ignore[arg-type]
    else:
        labels: Row = {key: str(custom.pop(key)) for key in SUMMARY_COLUMNS if key in custom}
        turns = [Supervision(0.0, duration, id=name, **labels)] if labels else []
    if not has_channels:
        turns = [turn._replace(channel=None) for turn in turns]
    cut["supervisions"] = [_lhotse_supervision(turn, f"{name}-{i}", name, channels) for i, turn in enumerate(turns)]
    if audio:
        cut["recording"] = _lhotse_recording(name, audio, row["sample_rate"], row["num_samples"], len(channels))
    for key, (path, shape, rate, is_audio) in arrays.items():
        if is_audio:
            custom[key] = _lhotse_recording(f"{name}-{key}", path, int(rate), *shape)
            continue
        stored = {"storage_type": "numpy_files", "storage_path": str(path.parent), "storage_key": path.name}
        if key == "features" and rate and len(shape) == 2:
            sizes = {
                "num_frames": shape[0],
                "num_features": shape[1],
                "frame_shift": 1 / rate,
                "sampling_rate": row["sample_rate"],
            }
            cut["features"] = {
                "type": "features",
                "start": 0.0,
                "duration": duration,
                "recording_id": name,
                "channels": channel,
                **sizes,
                **stored,
            }
        else:
            array = {**stored, "shape": list(shape)}
            custom[key] = {"array": array, "temporal_dim": 0, "frame_shift": 1 / rate, "start": 0.0} if rate else array
    return cut | {"custom": custom}
