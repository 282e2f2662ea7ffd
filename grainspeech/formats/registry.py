"""The input formats by name, and reading any mix of them."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

from grainspeech.errors import GrainspeechError, suggest
from grainspeech.formats.detect import detect_formats
from grainspeech.formats.entry import Item, ReadOptions, Rejected
from grainspeech.formats.filelists import read_filelist
from grainspeech.formats.folders import read_folder
from grainspeech.formats.json_manifests import read_json
from grainspeech.formats.kaldi import read_kaldi
from grainspeech.formats.lhotse import read_lhotse
from grainspeech.formats.lhotse_shar import read_shar
from grainspeech.formats.nemo import read_nemo
from grainspeech.formats.parquet import read_parquet
from grainspeech.formats.rttm import read_rttm
from grainspeech.formats.streams import with_streams
from grainspeech.formats.supervisions import is_timed, one_per_supervision
from grainspeech.formats.tables import read_csv
from grainspeech.formats.trials import read_pairs
from grainspeech.formats.webdataset import read_webdataset


def read_tts(paths: list[Path], options: ReadOptions) -> Iterator[Item]:
    from grainspeech.compat.megatts import filelists

    return filelists.read_tts(paths, options)


Reader = Callable[[list[Path], ReadOptions], Iterator[Item]]
READERS: dict[str, Reader] = {
    "csv": read_csv,
    "filelist": read_filelist,
    "folder": read_folder,
    "funasr": read_json,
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
}
_TAKE_COLUMNS = ("csv", "filelist", "funasr", "json", "parquet")


def read_inputs(paths: list[Path], format: str | None, options: ReadOptions) -> Iterator[Item]:
    """Inputs are read in order. Neighbours of one format go to its reader together, so that it can join them."""
    if format is not None and format not in READERS:
        raise GrainspeechError(f"There is no format {format!r}. {suggest(format, READERS)}")
    if options.symbols or options.textgrids:
        if format not in (None, "tts"):
            raise GrainspeechError(f"--symbols and --textgrids are for the format tts, not {format}.")
        format = "tts"
    try:
        detected = detect_formats(paths, format, options)
    except OSError as error:
        raise GrainspeechError(f"{error.filename} cannot be read: {error.strerror}.") from None
    if options.columns and not any(name in _TAKE_COLUMNS for name, _ in detected):
        raise GrainspeechError(
            f"{paths[0]} is in {detected[0][0]} format, and --column is for {', '.join(_TAKE_COLUMNS)}."
        )
    groups = [
        (name, [path for _, path in group]) for name, group in itertools.groupby(detected, key=lambda item: item[0])
    ]
    items = itertools.chain.from_iterable(_read(name, files, options) for name, files in groups)
    return with_streams(_cut_up(items) if options.per_supervision else items, options)


def _read(format: str, paths: list[Path], options: ReadOptions) -> Iterator[Item]:
    """An input that gives nothing is a mistake, even beside others that do."""
    is_empty = True
    for item in READERS[format](paths, options):
        is_empty = False
        yield item
    if is_empty:
        raise GrainspeechError(f"{paths[0]}: there are no entries.")


def _cut_up(items: Iterator[Item]) -> Iterator[Item]:
    for item in items:
        if isinstance(item, Rejected):
            yield item
        elif is_timed(item.columns.get("supervisions")):
            yield from one_per_supervision(item)
        else:
            yield Rejected(item.place, "it has no supervisions to cut it by")
