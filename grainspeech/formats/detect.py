"""Tells an input's format from its content, and finds the manifests that a folder or a list stands for."""

import itertools
import os
import re
from pathlib import Path

from grainspeech.base.errors import GrainspeechError
from grainspeech.formats.csv_manifests import audio_column_names
from grainspeech.formats.entries.entry import ReadOptions
from grainspeech.formats.entries.paths import (
    LAYOUTS_PAGE,
    METADATA_NAMES,
    Finder,
    count_endings,
    is_audio_name,
    walk_names,
)
from grainspeech.formats.entries.patterns import natural_order
from grainspeech.formats.fairseq import is_fairseq
from grainspeech.formats.filelists import find_delimiter
from grainspeech.formats.folders.trees import is_zip
from grainspeech.formats.gigaspeech import is_gigaspeech
from grainspeech.formats.kaldi import is_kaldi_folder
from grainspeech.formats.lhotse.manifests import manifest_type, manifests_in
from grainspeech.formats.lhotse.shar import is_shar
from grainspeech.formats.nemo.manifests import AUDIO_KEYS
from grainspeech.formats.nemo.tarred import TARRED_MANIFEST
from grainspeech.formats.parsing.csv_file import find_header, has_values
from grainspeech.formats.parsing.json_objects import first_object, is_yaml, looks_like_json
from grainspeech.formats.parsing.line_splitting import split_line
from grainspeech.formats.parsing.tars import is_tar_name
from grainspeech.formats.parsing.text_files import read_lines
from grainspeech.formats.rttm import is_rttm_line
from grainspeech.formats.trials import is_trial_line
from grainspeech.remote.mirror import open_file
from grainspeech.store.layout import METADATA_FILE

Found = list[tuple[str, Path]]  # each input, after the name of its format
_READ_FOLDERS = ("folder", "kaldi", "lhotse", "rttm", "shar")
_MANIFEST_NAME = re.compile(r"wav\.scp|metadata\.(csv|parquet)|.*\.jsonl(\.gz)?|.*manifest.*\.json")
_TRANSCRIPTS = (".stm", ".ctm")
_LISTED = (".json", ".jsonl", ".gz", ".tar", ".tgz", ".txt", ".csv", ".tsv", ".parquet", ".list", ".cleaned")


def detect_formats(paths: list[Path], format: str | None, options: ReadOptions) -> Found:
    """Returns each input with its format. Given `format`, folders and lists are still opened up."""
    files = [file for path in paths for file in _open_up(path, format, options)]
    if format:
        return [(format, file) for file in files]
    detected: Found = []
    for file in files:
        follows_scp = bool(detected) and detected[-1][0] == "kaldi" and not detected[-1][1].is_dir()
        name = _detect_folder(file) if file.is_dir() else detect_file(file, options)
        if name is None and not follows_scp:
            raise GrainspeechError(
                f"{file}: its format was not recognised. Name it with --format; `convert --help` lists them."
            )
        is_table = follows_scp and name in ("csv", "filelist") and file.suffix not in (".csv", ".tsv")
        detected.append(("kaldi" if is_table or name is None else name, file))
    if any(name == "filelist" and not options.columns and _has_sidecars(file, options) for name, file in detected):
        detected = [("tts" if name == "filelist" else name, file) for name, file in detected]
    names = {name for name, _ in detected}
    # Beside a manifest that needs them, tars and audio are its parts and not inputs of their own.
    parts = {"webdataset": "nemo"} if "nemo" in names else {}
    parts |= {"folder": "rttm"} if "rttm" in names else {}
    for name, file in detected:
        if name == "webdataset" and "nemo" not in names and file.with_name(TARRED_MANIFEST).exists():
            raise GrainspeechError(
                f"{file} is a NeMo shard, and its labels are in {file.with_name(TARRED_MANIFEST)}. "
                "Give that instead, or pass --format webdataset to take the audio alone."
            )
    return [(parts.get(name, name), file) for name, file in detected]


def _open_up(path: Path, format: str | None, options: ReadOptions) -> list[Path]:
    """Returns the inputs that a path stands for: itself, the files that it lists, or its manifests or shards."""
    if not path.is_dir():
        return _listed_files(path, options) or [path]
    if format in _READ_FOLDERS or (not format and _detect_folder(path) != "folder"):
        return [path]
    if (path / METADATA_FILE).exists() and any(path.glob("*.array_record")):
        raise GrainspeechError(f"{path} is already a corpus. The last argument is the folder to write.")
    for name in (TARRED_MANIFEST, *METADATA_NAMES):
        if (path / name).is_file():
            return [path / name]
    if (path / "clips").is_dir() and (tables := sorted(set(path.glob("*.tsv")) - set(path.glob("clip_durations.tsv")))):
        raise GrainspeechError(
            f"{path} is a Common Voice release. Name one of its parts: {', '.join(map(str, tables))}."
        )
    containers = []
    zips = []
    described = []
    has_audio = False
    for name in walk_names(path):
        if is_audio_name(name):
            has_audio = not format
        elif _MANIFEST_NAME.fullmatch((file := path / name).name):
            described.append(file)
        elif is_tar_name(file) or file.suffix == ".parquet":
            containers.append(file)
        elif is_zip(file):
            zips.append(file)
    is_hub_folder = not containers and all(file.name in METADATA_NAMES for file in described)
    if has_audio and is_hub_folder and 0 < len(described) == len({file.parent for file in described}):
        return described  # one for each split
    if has_audio and (others := described + containers):
        raise GrainspeechError(
            f"{path} holds audio files, but also {', '.join(map(str, others[:3]))}. Name the manifests or shards "
            "to convert, or pass --format folder to take only the audio files."
        )
    if has_audio:
        return [path]
    if not containers and not zips:
        raise GrainspeechError(
            f"{path} holds no audio files, tars, zips, Parquet files, wav.scp or Lhotse manifests. "
            f"Its files end in: {count_endings(walk_names(path)) or 'it has none'}. "
            f"{LAYOUTS_PAGE} converts other files, such as headerless PCM, in a few lines of Python."
        )
    return sorted(containers or zips, key=natural_order)


def _listed_files(path: Path, options: ReadOptions) -> list[Path]:
    """Returns the manifests, shards or audio files that a file names, one on each line; none if it is no such list."""
    if _detect_binary(path) or is_yaml(path):
        return []
    first = next(read_lines(path, options.encoding), (0, ""))[1].strip()
    finder = Finder(path, options, cwd_first=True)
    if not (first.endswith(_LISTED) or is_audio_name(first)) or not _is_one_path(first, finder):
        return []
    files = []
    for number, line in read_lines(path, options.encoding):
        written = line.strip()
        file = finder.find(written)
        # A missing audio file is one bad entry, which can be skipped.
        if not file and not is_audio_name(written):
            raise GrainspeechError(f"{path}:{number}: {written} was not found; if it moved, pass --audio-root.")
        files.append(Path(file or written))
    return files


def _is_one_path(line: str, finder: Finder) -> bool:
    """Whether a line is only a path. A table's row may end in a path too, whose tail `--audio-root` would find."""
    if (start := re.split(r"[ \t|,;]", line)[0]) == line:
        return True
    is_a_folder = set(start) & set("/\\") and not is_audio_name(start)
    found = finder.find(line)
    return bool(found and (is_a_folder or found.endswith(os.path.normpath(line))))


def _detect_folder(path: Path) -> str:
    if is_kaldi_folder(path):
        return "kaldi"
    if is_shar(path):
        return "shar"
    return "lhotse" if any(manifest_type(first_object(file, None)) for file in manifests_in(path)) else "folder"


def _detect_binary(path: Path) -> str | None:
    """Returns the format of a file that is not text, or else None."""
    if is_tar_name(path):
        return "webdataset"
    if is_audio_name(path.name):
        return "folder"
    if is_zip(path):
        return "zip"
    if not path.is_file():
        raise GrainspeechError(f"{path} is a pipe or a device, and inputs are read more than once. Save it to a file.")
    with open_file(path) as file:
        return "parquet" if file.read(4) == b"PAR1" or path.suffix == ".parquet" else None


def detect_file(path: Path, options: ReadOptions) -> str | None:
    """Returns the format of a file, from its name and its first lines, or None if it is not recognised."""
    if name := _detect_binary(path):
        return name
    if path.suffix == ".scp":
        return "kaldi"
    if path.suffix.lower() in _TRANSCRIPTS:
        raise GrainspeechError(
            f"{path} holds transcripts. Give the audio's folder as the input, and this as --transcripts."
        )
    if is_shar(path):
        return "shar"
    if is_yaml(path) or looks_like_json(path, options.encoding):
        if not is_yaml(path) and is_gigaspeech(path, options.encoding):
            return "gigaspeech"
        first = first_object(path, options.encoding)
        if manifest_type(first):
            return "lhotse"
        return "nemo" if not options.columns and (not first or first.keys() & set(AUDIO_KEYS)) else "json"
    lines = [line for _, line in itertools.islice(read_lines(path, options.encoding), 20)]
    if not lines:
        raise GrainspeechError(f"{path}: there are no entries.")
    if path.suffix.lower() in (".rttm", ".uem") or all(map(is_rttm_line, lines)):
        return "rttm"
    if path.suffix.lower() == ".tsv" and is_fairseq(lines):
        return "fairseq"
    if all(map(is_trial_line, lines)):
        return "pairs"
    header = find_header(path, options.encoding, audio_column_names(options))
    starts_with_header = header.has_wanted and header.line == lines[0] and not has_values(header.names)
    if not starts_with_header and find_delimiter(path, options):
        return "filelist"
    is_piped = sum("|" in line for line in lines) * 2 >= len(lines)
    # Below a line with pipes, a word such as `file` is a transcript and not a header.
    above = lines[: lines.index(header.line)]
    if header.has_wanted and not any(
        all(split_line(line, "|")[:2]) and "|" in line for line in above if not line.startswith("sep=")
    ):
        return "csv"
    if is_piped:
        return "filelist"
    if any(line.lstrip().startswith("{") for line in lines):
        return "nemo"  # its first line is broken; the reader says so
    return "csv" if {".csv", ".tsv"} & set(path.suffixes) or all(set(line) & set(",;") for line in lines) else None


def _has_sidecars(path: Path, options: ReadOptions) -> bool:
    from grainspeech.compat.megatts.filelists import has_sidecars

    return has_sidecars(path, options)
