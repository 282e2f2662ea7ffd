"""`path|speaker|phonemes` filelists, with the sidecars of Mega-TTS 2 and HierSpeech++ and MFA's TextGrids."""

import functools
import itertools
import json
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from grainspeech.base.errors import BadEntryError, GrainspeechError
from grainspeech.compat.megatts.symbols import SymbolTable, clean, tone_ids
from grainspeech.formats.entries.entry import ArraySource, Entry, Item, ReadOptions, Source, attempt, name_from_path
from grainspeech.formats.entries.paths import Finder, walk_files
from grainspeech.formats.parsing.line_splitting import split_line
from grainspeech.formats.parsing.text_files import read_lines

SAMPLE_RATE, FRAME_RATE, PITCH_RATE = 16000, 50.0, 200.0
# By array: the suffix, the format and the frame rate.
_SIDECARS = {
    "w2v": (".hw2v.pt", "w2v", FRAME_RATE),
    "mel": (".hmel.npy", "mel", FRAME_RATE),
    "pitch": (".hf0.npy", "pitch", PITCH_RATE),
    "dur": (".dur.npy", "durations", 0.0),
}
_TEXTGRID = ".TextGrid"
_LINES_TRIED = 100  # the first so many, and then one in so many


def has_sidecars(path: Path, options: ReadOptions) -> bool:
    finder = Finder(path, options, cwd_first=True)
    for number, line in read_lines(path, options.encoding):
        fields = split_line(line, "|") if number <= _LINES_TRIED or number % _LINES_TRIED == 0 else []
        if len(fields) == 3 and (audio := finder.find(fields[0].strip())):
            stem = os.path.splitext(audio)[0]
            if any(os.path.isfile(stem + suffix) for suffix, _, _ in _SIDECARS.values()):
                return True
    return False


def read_tts(paths: list[Path], options: ReadOptions) -> Iterator[Item]:
    reader = _FilelistReader(options)
    for number, path in enumerate(paths):
        finder = Finder(path, options, cwd_first=True)
        for position, (line_number, line) in enumerate(read_lines(path, options.encoding)):
            place = f"{path}:{line_number}"
            yield attempt(place, reader.entry, place, line, finder, {"filelist": number, "filelist_position": position})


class _FilelistReader:
    """Makes entries of the lines of a TTS filelist, with the files that go with each recording."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._symbols = options.symbols and SymbolTable(options.symbols)
        self._root = options.textgrids and options.textgrids.absolute()

    @functools.cached_property
    def _textgrids(self) -> dict[str, list[Path]]:
        folder = self._options.textgrids
        by_stem = defaultdict(list)
        for file in walk_files(folder) if folder and folder.is_dir() else ():
            if file.suffix.lower() == _TEXTGRID.lower():
                by_stem[file.stem].append(file.absolute())
        if folder and not by_stem:
            raise GrainspeechError(f"--textgrids {folder} is not a folder with {_TEXTGRID} files.")
        return by_stem

    def _find_textgrid(self, stem: str) -> str | None:
        """MFA mirrors the corpus's folders, so of several namesakes it is the one whose path ends most alike."""

        def likeness(file: Path) -> int:
            pairs = zip(reversed(file.parent.parts), reversed(Path(stem).parent.parts), strict=False)
            return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))

        candidates = sorted(self._textgrids.get(os.path.basename(stem), ()), key=likeness)
        if len(candidates) > 1 and likeness(candidates[-1]) == likeness(candidates[-2]):
            raise BadEntryError(f"both {candidates[-2]} and {candidates[-1]} could be its TextGrid")
        # One in the folder of a speaker next door is of that speaker's recording of the same name.
        if not candidates or (
            not likeness(candidates[-1])
            and (Path(stem).parent.parent / candidates[-1].parent.name).is_dir()
            and candidates[-1].parent != self._root
        ):
            return stem + _TEXTGRID if os.path.isfile(stem + _TEXTGRID) else None
        return str(candidates[-1])

    def entry(self, place: str, line: str, finder: Finder, columns: dict[str, object]) -> Entry:
        fields = [field.strip() for field in split_line(line.strip(), "|")]
        if len(fields) != 3:
            raise BadEntryError(f"the line has {len(fields)} fields, and must be path|speaker|phonemes")
        written, speaker, text = fields
        try:
            tokens = clean(text)
            tone_ids(tokens)
            if self._symbols:
                self._symbols.look_up(tokens)
        except BadEntryError as error:
            raise BadEntryError(f"the text of {written}: {error}") from None
        entry = Entry(
            place, (), {"path": written, "speaker": speaker, "text": text, **columns}, name=name_from_path(written)
        )
        if mel := not finder.find(written) and finder.find(os.path.splitext(written)[0] + _SIDECARS["mel"][0]):
            # Its neighbours still take it as a reference.
            stem = mel.removesuffix(_SIDECARS["mel"][0])
            entry.rate = SAMPLE_RATE
            entry.notes += ("Kept with a mel but no audio file",)
        else:
            entry.sources = (finder.clip(written),)
            stem = os.path.splitext(entry.sources[0].path)[0]
        sidecars = {
            name: (stem + suffix, format, rate)
            for name, (suffix, format, rate) in _SIDECARS.items()
            if os.path.isfile(stem + suffix)
        }
        if ("dur" not in sidecars or self._options.textgrids) and (textgrid := self._find_textgrid(stem)):
            sidecars["dur"] = textgrid, "textgrid", 0.0
        for name, (file, format, rate) in sidecars.items():
            detail = json.dumps(tokens) if name == "dur" else ""
            entry.arrays[name] = ArraySource(format, Source("file", file, detail=detail), rate)
            entry.columns[f"{name}_file"] = (
                os.path.join(os.path.dirname(written), os.path.basename(file))
                if file.startswith(stem)
                else os.path.relpath(file)
            )
        return entry
