"""Writes a corpus back out as audio files and a NeMo or Lhotse manifest."""

import contextlib
import gzip
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from tqdm import tqdm

from grainspeech.audio.samples import narrowest
from grainspeech.corpus.corpus import Corpus, view_of
from grainspeech.corpus.views import View
from grainspeech.errors import DamageError, GrainspeechError
from grainspeech.formats.nemo import AUDIO_KEYS
from grainspeech.formats.supervisions import SUMMARY_KEYS, is_timed, supervision
from grainspeech.store.files import replacing
from grainspeech.store.index import RESERVED_COLUMNS
from grainspeech.store.layout import Encoding, narrow_spans

Row = dict[str, Any]
_PIECE = 1 << 22  # samples written at a time
_FILES_PER_FOLDER = 10_000


def export(corpus: Corpus, output: Path, format: str) -> Path:
    """Returns the manifest, which is written last. The WAV files hold exactly the stored samples."""
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise GrainspeechError(f"{output} is not an empty folder. Name a new one.")
    output = output.absolute()
    manifest = output / ("manifest.jsonl" if format == "nemo" else "cuts.jsonl.gz")
    view, describe = view_of(corpus), _nemo_line if format == "nemo" else _lhotse_cut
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
                    audio, arrays = _write_audio(view, index, stem), _write_arrays(view, index, stem)
                except DamageError as error:
                    raise view.named(error, index) from None
                print(json.dumps(describe(row, audio, arrays, output), ensure_ascii=False), file=file)
    except (OSError, soundfile.LibsndfileError) as error:
        raise GrainspeechError(f"Exporting into {output} failed: {error}.") from None
    return manifest


def _rows(corpus: Corpus) -> Iterator[tuple[int, Row]]:
    for indices in view_of(corpus).chunks():
        columns = [corpus.column(name, indices) for name in corpus.columns]
        for index, *values in zip(indices.tolist(), *columns, strict=True):
            yield index, {name: value for name, value in zip(corpus.columns, values, strict=True) if value is not None}


@contextlib.contextmanager
def _finding_the_cause(path: Path) -> Iterator[None]:
    """libsndfile and numpy say only that a write was short. One more write makes the system say why."""
    try:
        yield
    except (soundfile.LibsndfileError, AssertionError, OSError):
        with open(path, "ab") as file:
            file.write(bytes(1 << 20))
        raise


def _write_audio(view: View, index: int, stem: Path) -> Path | None:
    span = view.spans(np.array([index]))
    _, _, frames, rate, _, channels, encoding = span.item()
    if encoding == Encoding.ABSENT:
        return None
    starts = np.arange(0, frames, _PIECE)
    spans = narrow_spans(np.repeat(span, len(starts)), starts, np.minimum(_PIECE, frames - starts))

    def pieces() -> Iterator[Any]:
        return view.stores.read_each(view.rows(np.full(len(starts), index)), spans)

    is_int16 = encoding == Encoding.INT16 or all(narrowest(piece).dtype == np.int16 for piece in pieces())
    container = "WAV" if frames * channels * 4 < 2**31 else "RF64"
    path = stem.with_suffix(".wav")
    subtype = "PCM_16" if is_int16 else "FLOAT"
    with (
        _finding_the_cause(path),
        soundfile.SoundFile(path, "w", int(rate), channels, subtype, format=container) as file,
    ):
        for piece in pieces():
            file.write(narrowest(piece) if is_int16 else piece)
    return path


def _write_arrays(view: View, index: int, stem: Path) -> dict[str, tuple[Path, tuple[int, ...], float]]:
    written = {}
    row = view.rows(np.array([index]))
    for name in view.stores.arrays:
        if (values := view.stores.read_array(name, row)) is not None:
            with _finding_the_cause(path := stem.with_suffix(f".{name}.npy")):
                np.save(path, values)
            written[name] = path, values.shape, float(view.stores.spans(row, name)["rate"][0])
    return written


def _nemo_line(row: Row, audio: Path | None, arrays: dict[str, Any], output: Path) -> Row:
    line = {"audio_filepath": str(audio.relative_to(output))} if audio else {}
    line |= {"duration": row["duration"], "id": row["id"]}
    line |= {f"{name}_filepath": str(path.relative_to(output)) for name, (path, _, _) in arrays.items()}
    for name, value in row.items():
        if name not in RESERVED_COLUMNS:
            # These describe the source, and NeMo would apply them to the new file.
            while name in (*AUDIO_KEYS, "offset", "shard_id") or name in line:
                name = f"source_{name}"
            line[name] = value
    return line


def _lhotse_cut(row: Row, audio: Path | None, arrays: dict[str, Any], output: Path) -> Row:
    name, duration, channels = row["id"], row["duration"], list(range(max(row["channels"], 1)))
    channel = channels if len(channels) > 1 else 0
    cut: Row = {
        "id": name,
        "start": 0.0,
        "duration": duration,
        "channel": channel,
        "type": "MultiCut" if channel else "MonoCut",
    }
    custom = {key: value for key, value in row.items() if key not in RESERVED_COLUMNS}
    if is_timed(row.get("supervisions")):
        turns = custom.pop("supervisions")
        if len(turns) == 1:  # the columns win, as they may have been relabelled
            turns = [turns[0] | {key: str(custom[key]) for key in SUMMARY_KEYS if key in custom}]
    else:
        labels = {key: str(custom.pop(key)) for key in SUMMARY_KEYS if key in custom}
        turns = [supervision(id=name, start=0.0, duration=duration, **labels)] if labels else []
    cut["supervisions"] = [
        {key: value for key, value in turn.items() if value is not None}
        | {"id": turn["id"] or f"{name}-{i}", "recording_id": name, "channel": channel}
        for i, turn in enumerate(turns)
    ]
    if audio:
        sources = [{"type": "file", "channels": channels, "source": str(audio)}]
        cut["recording"] = {
            "id": name,
            "sources": sources,
            "sampling_rate": row["sample_rate"],
            "num_samples": row["num_samples"],
            "duration": duration,
        }
    for key, (path, shape, rate) in arrays.items():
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
