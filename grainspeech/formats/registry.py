"""The input formats by name, and reading any mix of them."""

import contextlib
import dataclasses
import functools
import itertools
import os
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

from grainspeech.base.errors import GrainspeechError, suggest
from grainspeech.formats.csv_manifests import read_csv
from grainspeech.formats.detect import Found, detect_file, detect_formats
from grainspeech.formats.entries.column_meanings import SYNONYMS
from grainspeech.formats.entries.entry import Entry, Item, ReadOptions
from grainspeech.formats.entries.guesses import Options
from grainspeech.formats.entries.path_columns import PathPattern, with_path_columns
from grainspeech.formats.entries.paths import is_audio_name
from grainspeech.formats.entries.second_recordings import with_streams
from grainspeech.formats.entries.splits import splits_of
from grainspeech.formats.fairseq import read_fairseq
from grainspeech.formats.filelists import read_filelist
from grainspeech.formats.folders.audio_folder import read_folder
from grainspeech.formats.folders.remedies import try_transcripts
from grainspeech.formats.folders.shared_files import is_named_as_transcripts
from grainspeech.formats.folders.trees import Folder
from grainspeech.formats.folders.unread import Remedy, count_unread
from grainspeech.formats.folders.zips import read_zip
from grainspeech.formats.gigaspeech import read_gigaspeech
from grainspeech.formats.json_manifests import read_json
from grainspeech.formats.kaldi import read_kaldi
from grainspeech.formats.lhotse.manifests import read_lhotse
from grainspeech.formats.lhotse.shar import read_shar
from grainspeech.formats.nemo.manifests import read_nemo
from grainspeech.formats.parquet import read_parquet
from grainspeech.formats.parsing.csv_file import find_header
from grainspeech.formats.rttm import read_rttm
from grainspeech.formats.trials import read_pairs
from grainspeech.formats.webdataset import read_webdataset


def read_tts(paths: list[Path], options: ReadOptions) -> Iterator[Item]:
    from grainspeech.compat.megatts import filelists

    return filelists.read_tts(paths, options)


def _read_manifest(path: Path, options: ReadOptions) -> Iterator[Item]:
    format = detect_file(path, options)
    if format not in _MANIFESTS:
        raise GrainspeechError(f"{path}: its format was not recognised.")
    return READERS[format]([path], options)


def _first_described(path: Path, options: ReadOptions) -> Entry | None:
    """One of a manifest's first entries whose audio is found and that says something about it."""
    with contextlib.suppress(GrainspeechError, OSError):
        items = itertools.islice(_read_manifest(path, options), 20)
        return next((item for item in items if isinstance(item, Entry) and len(item.columns) > 1), None)
    return None


def _try_manifest(path: Path, root: Path, given: ReadOptions) -> Remedy | None:
    """The options under which a file converts as a manifest of the audio under `root`."""
    options = ReadOptions(given.encoding, root, decimal_mark=given.decimal_mark)
    if entry := _first_described(path, options):
        return Remedy(("--audio-root", str(root)), entry.show())
    if not is_named_as_transcripts(path.name):
        return None
    # A table of ids, texts and more is a manifest whose first column names the audio.
    options = dataclasses.replace(options, searches_audio_root=True)
    words = ("--audio-root", f"{root}/**")
    if entry := _first_described(path, options):
        return Remedy(words, entry.show())
    with contextlib.suppress(GrainspeechError, OSError):
        first = find_header(path, options.encoding, SYNONYMS["id"]).names[0]
        if entry := _first_described(path, dataclasses.replace(options, columns={"audio": first})):
            return Remedy((*words, "--column", f"audio={first}"), entry.show())
    return None


def advice_on_transcripts(paths: list[Path], options: ReadOptions, output: str, kept: Options) -> str:
    """The command that reads the inputs, if they are no manifests but transcripts of what is under `--audio-root`."""
    root = options.audio_root
    if not root or not root.is_dir() or not all(map(Path.is_file, paths)):
        return ""
    if paths[0].suffix.lower() not in _TRANSCRIPT_SUFFIXES or _first_described(paths[0], options):
        return ""
    tree = Folder.walked(root)
    as_transcripts = ReadOptions(options.encoding, transcripts=tuple(map(str, paths)))
    if not (remedy := try_transcripts(tree, list(filter(is_audio_name, tree.names)), as_transcripts, None)):
        return ""
    command = shlex.join(["grainspeech", "convert", str(root), output, *remedy.options, *kept])
    return (
        f"\n{paths[0]} has transcripts of the audio in {root}.\n  To read them: {command}\n  That gives: {remedy.row}"
    )


def _read_folder(paths: list[Path], options: ReadOptions) -> Iterator[Item]:
    return read_folder(paths, options, functools.partial(_try_manifest, given=options))


Reader = Callable[[list[Path], ReadOptions], Iterator[Item]]
READERS: dict[str, Reader] = {
    "csv": read_csv,
    "fairseq": read_fairseq,
    "filelist": read_filelist,
    "folder": _read_folder,
    "funasr": read_json,
    "gigaspeech": read_gigaspeech,
    "json": read_json,
    "kaldi": read_kaldi,
    "lhotse": read_lhotse,
    "nemo": read_nemo,
    "pairs": read_pairs,
    "parquet": read_parquet,
    "rttm": read_rttm,
    "shar": read_shar,
    "tts": read_tts,
    "webdataset": read_webdataset,
    "zip": functools.partial(read_zip, read_manifest=_read_manifest),
}
_MANIFESTS = ("csv", "fairseq", "filelist", "gigaspeech", "json", "nemo", "parquet")
_TRANSCRIPT_SUFFIXES = (".txt", ".tsv", ".csv", ".trans", "", ".stm", ".ctm")
_TAKE_COLUMNS = ("csv", "filelist", "funasr", "json", "parquet", "zip")


def find_inputs(paths: list[Path], format: str | None, options: ReadOptions) -> Found:
    """Returns each input with its format, and refuses options that do not apply to those formats."""
    if format is not None and format not in READERS:
        raise GrainspeechError(f"There is no format {format!r}. {suggest(format, READERS)}")
    if options.symbols or options.textgrids:
        if format not in (None, "tts"):
            raise GrainspeechError(f"--symbols and --textgrids are for the format tts, not {format}.")
        format = "tts"
    try:
        found = detect_formats(paths, format, options)
    except OSError as error:
        raise GrainspeechError(f"{error.filename} cannot be read: {error.strerror}.") from None
    formats, said = {name for name, _ in found}, f"{paths[0]} is in {found[0][0]} format"
    if options.columns and formats.isdisjoint(_TAKE_COLUMNS):
        raise GrainspeechError(f"{said}, and --column is for {', '.join(_TAKE_COLUMNS)}.")
    checked = dataclasses.replace(options, transcripts=()) if formats == {"fairseq"} else options
    if checked.folder_arguments() and formats - {"folder", "zip"}:
        raise GrainspeechError(
            f"{said}, and --transcripts, --ignore-ending, --label, --tier and --time-unit "
            "are for folders and zips of audio."
        )
    return found


def read_inputs(
    paths: list[Path], found: Found, options: ReadOptions, cut: Callable[[Iterator[Item]], Iterator[Item]]
) -> Iterator[Item]:
    """Reads the inputs in order, and gives their entries.

    Neighbours of one format go to its reader together, so that it can join them. `cut` makes the examples of the
    entries. Second recordings are added after it, and so are cut alike.
    """
    files = dict.fromkeys(file for _, file in found)
    opened = [path for path in paths if path not in files and path.is_dir()]  # that stand for manifests or shards
    splits: dict[Path, str] = {}
    for folder in opened:
        splits |= splits_of([file for file in files if file.is_relative_to(folder)], folder)
    groups = itertools.groupby(found, key=lambda item: (item[0], splits.get(item[1])))
    items: Iterator[Item] = itertools.chain.from_iterable(
        _read(format, [path for _, path in group], split, options) for (format, split), group in groups
    )
    items = _with_path_guesses(items, options)
    if options.from_path:
        items = with_path_columns(items, PathPattern(options.from_path))
    is_from_folders = all(format in ("folder", "zip") for format, _ in found)
    items = with_streams(cut(items), options, is_from_folders)
    if options.streams:
        items = _with_path_guesses(items, options)
    return _counting_the_rest(items, opened, list(files), options) if opened else items


def _with_path_guesses(items: Iterator[Item], options: ReadOptions) -> Iterator[Item]:
    """Gives each entry the guesses by which its files were found."""
    for item in items:
        if options.path_guesses and isinstance(item, Entry):
            guesses = (options.path_guesses.pop(source.path, None) for source in item.all_sources())
            item.guesses += tuple(filter(None, guesses))
        yield item


def _read(format: str, paths: list[Path], split: str | None, options: ReadOptions) -> Iterator[Item]:
    """Runs one format's reader. An input that gives nothing is a mistake, even beside others that do."""
    is_empty = True
    for item in READERS[format](paths, options):
        is_empty = False
        if split and isinstance(item, Entry):
            item.set_split(split)
        yield item
    if is_empty:
        raise GrainspeechError(f"{paths[0]}: there are no entries.")


def _counting_the_rest(
    items: Iterator[Item], folders: list[Path], read: list[Path], options: ReadOptions
) -> Iterator[Item]:
    """Passes the items on, and then counts the files in `folders` that none of them used."""
    used = set(map(os.path.abspath, read))
    for item in items:
        used.update(source.path for source in (item.all_sources() if isinstance(item, Entry) else ()))
        yield item
    for tree in map(Folder.walked, folders):
        left = [name for name in tree.names if tree.source(name).path not in used]
        yield from count_unread(tree, left, functools.partial(_try_manifest, given=options))
