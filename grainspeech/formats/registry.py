"""The input formats by name, and reading any mix of them."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from grainspeech.base.errors import GrainspeechError, suggest
from grainspeech.formats.csv_manifests import read_csv
from grainspeech.formats.detect import Found, detect_file, detect_formats
from grainspeech.formats.entries.entry import Entry, Item, ReadOptions
from grainspeech.formats.entries.second_recordings import with_streams
from grainspeech.formats.entries.splits import splits_of
from grainspeech.formats.fairseq import read_fairseq
from grainspeech.formats.filelists import read_filelist
from grainspeech.formats.folders.audio_folder import read_folder
from grainspeech.formats.folders.trees import Folder
from grainspeech.formats.folders.unread import count_unread
from grainspeech.formats.folders.zips import read_zip
from grainspeech.formats.gigaspeech import read_gigaspeech
from grainspeech.formats.json_manifests import read_json
from grainspeech.formats.kaldi import read_kaldi
from grainspeech.formats.lhotse.manifests import read_lhotse
from grainspeech.formats.lhotse.shar import read_shar
from grainspeech.formats.nemo.manifests import read_nemo
from grainspeech.formats.parquet import read_parquet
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


def _is_manifest(path: Path, root: Path, encoding: str | None) -> bool:
    """Whether converting the file would find audio under `root`, and say something about it."""
    with contextlib.suppress(GrainspeechError, OSError):
        items = itertools.islice(_read_manifest(path, ReadOptions(encoding, root)), 20)
        return any(isinstance(item, Entry) and len(item.columns) > 1 for item in items)
    return False


def _read_folder(paths: list[Path], options: ReadOptions) -> Iterator[Item]:
    return read_folder(paths, options, functools.partial(_is_manifest, encoding=options.encoding))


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
    is_for_folders = (
        options.ignore_endings or options.label != "top" or (options.transcripts and formats != {"fairseq"})
    )
    if is_for_folders and formats - {"folder", "zip"}:
        raise GrainspeechError(
            f"{said}, and --transcripts, --ignore-ending and --label are for folders and zips of audio."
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
    items = with_streams(cut(items), options)
    return _counting_the_rest(items, opened, list(files), options) if opened else items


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
        yield from count_unread(tree, left, functools.partial(_is_manifest, encoding=options.encoding))
