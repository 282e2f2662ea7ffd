"""Reads the files that are named after one recording: its text, its columns and its timed transcripts."""

import posixpath

from grainspeech.audio.decode import open_decoder
from grainspeech.base.errors import BadEntryError
from grainspeech.formats.entries.entry import Entry
from grainspeech.formats.entries.side_files import attach
from grainspeech.formats.folders.trees import Tree
from grainspeech.formats.parsing import timed_transcripts as timed
from grainspeech.formats.parsing.text_files import MAX_LINE, decode_text
from grainspeech.formats.rttm import by_recording, stretches_of
from grainspeech.supervisions.labels import summary_columns
from grainspeech.supervisions.supervision import SUPERVISIONS, UNANNOTATED, Supervision

_TIMED = ("textgrid", "vtt", "srt")
_ALIGNMENTS = {"wrd": "word", "phn": "phone"}
OWN_SUFFIXES = ("rttm", *_TIMED, "txt", "lab", "json", *_ALIGNMENTS)  # of several with times, the first is read
_LEAST_SAMPLES = 0.5  # of the audio's, for the two numbers that open a text to be its first and last sample


def set_turns(entry: Entry, listed: list[Supervision]) -> None:
    """Gives an entry a timed transcript, and the columns that sum it up. A stretch with no text is not annotated."""
    turns = [turn for turn in listed if turn.text is not None]
    entry.columns = summary_columns(turns) | entry.columns | {SUPERVISIONS: turns}
    if len(turns) < len(listed):
        entry.columns[UNANNOTATED] = [turn._replace(recording_id=None) for turn in listed if turn.text is None]
    if len(turns) > 1:
        entry.notes += ("timed",)


def describe_by_files(entry: Entry, tree: Tree, audio: str, files: dict[str, str], encoding: str | None) -> list[str]:
    """`files` are by suffix. Returns those that were read."""
    reader = _OwnFileReader(entry, tree, audio, encoding)
    used = []
    for suffix in filter(files.__contains__, OWN_SUFFIXES):
        try:
            if reader.read(suffix, files[suffix]):
                used.append(files[suffix])
        except BadEntryError as error:
            if suffix in _TIMED and files.keys() & {"txt", "lab"}:  # it has its text, and the file counts as unread
                entry.notes += (f"Recordings whose .{suffix} file is broken, stored with their plain text",)
                continue
            is_placed = suffix == "rttm" or str(error).startswith("its .")
            raise error if is_placed else BadEntryError(f"{tree.place(files[suffix])}: {error}") from None
    return used


class _OwnFileReader:
    """Reads the files that are named after one recording into its entry."""

    def __init__(self, entry: Entry, tree: Tree, audio: str, encoding: str | None) -> None:
        self._entry = entry
        self._tree = tree
        self._audio = audio
        self._encoding = encoding

    def _measure(self) -> tuple[int, int]:
        with self._tree.open(self._audio) as file, open_decoder(file) as decoder:  # type: ignore[arg-type]
            return decoder.rate, decoder.declared or 0

    def _turns_in_samples(self, text: str, is_sure: bool) -> list[Supervision] | None:
        if not timed.is_in_samples(text):
            return None
        rate, samples = self._measure()
        numbers = text.strip().rpartition("\n")[2].split()[:2]
        fits = int(numbers[0]) < int(numbers[1]) and _LEAST_SAMPLES * samples <= int(numbers[1]) <= samples + rate
        return timed.sample_turns(text, rate) if is_sure or fits else None

    def read(self, suffix: str, name: str) -> bool:
        """Adds what one file says to the entry. Returns whether the file was used."""
        entry = self._entry
        earlier = self._entry.columns.get("supervisions")
        if suffix == "rttm":
            with self._tree.on_disk(name) as path:
                recording = posixpath.splitext(posixpath.basename(self._audio))[0]
                entry.columns["supervisions"] = stretches_of(path, self._encoding, recording)
                named = list(by_recording(path, self._encoding))
            # AMI's ES2011a is in ES2011a.Mix-Headset.wav.
            if named and not any(one in recording for one in named):
                entry.notes += ("rttm_id",)
            if len(named) > 1:
                entry.notes += ("rttm_others",)
            return True
        if (content := self._tree.read(name)) is None:
            raise BadEntryError(f"its .{suffix} file is larger than the limit of {MAX_LINE:,} bytes")
        if content.startswith(b"ooBinaryFile"):
            raise BadEntryError("it is a binary TextGrid; save it from Praat as a text file")
        text = decode_text(content, f"its .{suffix} file", self._encoding).replace("\r", "\n")
        if suffix in _TIMED and earlier:
            return False
        turns: list[Supervision] | None
        if suffix == "textgrid":
            turns, left_out = timed.textgrid_turns(text)
            entry.notes += tuple(f"TextGrids whose tier {name!r} was not read" for name in left_out)
        elif suffix in _TIMED:
            turns = timed.subtitle_turns(text, suffix)
        elif suffix in _ALIGNMENTS:
            if (turns := self._turns_in_samples(text, is_sure=True)) and earlier:
                timed.align(earlier, _ALIGNMENTS[suffix], turns)
                return True
        elif suffix == "json" or not (turns := timed.audacity_turns(text) or self._turns_in_samples(text, False)):
            if earlier and suffix != "json" and entry.columns.get("text") == summary_columns(earlier).get("text"):
                entry.columns.pop("text", None)  # a written transcript comes before one that is joined from turns
            attach(entry, suffix, self._tree.source(name), content, self._encoding)
            return True
        if turns is None or earlier:
            return False
        set_turns(entry, turns)
        return True
