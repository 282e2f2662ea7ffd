"""Reads the files that are named after one recording: its text, its columns and its timed transcripts."""

import contextlib
import posixpath

from grainspeech.audio.decode import open_decoder
from grainspeech.audio.decoder import Decoder
from grainspeech.audio.ffmpeg import find_container
from grainspeech.base.errors import BadEntryError, brief
from grainspeech.formats.entries.entry import Entry, ReadOptions
from grainspeech.formats.entries.guesses import Guess, repeated, show_values
from grainspeech.formats.entries.side_files import attach
from grainspeech.formats.folders.trees import Tree
from grainspeech.formats.parsing import textgrids
from grainspeech.formats.parsing import timed_transcripts as timed
from grainspeech.formats.parsing.subtitles import subtitle_turns
from grainspeech.formats.parsing.text_files import MAX_LINE, decode_text
from grainspeech.formats.rttm import by_recording, stretches_of
from grainspeech.supervisions.labels import summary_columns
from grainspeech.supervisions.supervision import SUPERVISIONS, UNANNOTATED, Supervision

_TIMED = ("textgrid", "vtt", "srt")
_ALIGNMENTS = {"wrd": "word", "phn": "phone"}
OWN_SUFFIXES = ("rttm", *_TIMED, "txt", "lab", "json", *_ALIGNMENTS)  # of several with times, the first is read
_LEAST_SAMPLES = 0.5  # of the audio's, for the two numbers that open a text to be its first and last sample
_UNITS_PER_SECOND = {"seconds": 1, "100ns": 10**7}
_LEAST_LEAD_SECONDS = 0.05  # less is a codec's delay


def _without_silence(entry: Entry, turns: list[Supervision]) -> list[Supervision]:
    spoken = [turn for turn in turns if not timed.is_silence(turn)]
    if len(spoken) < len(turns) and "silence" not in entry.notes:
        entry.notes += ("silence",)
    return spoken


def set_turns(entry: Entry, listed: list[Supervision]) -> None:
    """Gives an entry a timed transcript, and the columns that sum it up. A stretch with no text is not annotated."""
    listed = _without_silence(entry, listed)
    turns = [turn for turn in listed if turn.text is not None]
    entry.columns = summary_columns(turns) | entry.columns | {SUPERVISIONS: turns}
    if len(turns) < len(listed):
        entry.columns[UNANNOTATED] = [turn._replace(recording_id=None) for turn in listed if turn.text is None]
    if len(turns) > 1:
        entry.notes += ("timed",)


def describe_by_files(entry: Entry, tree: Tree, audio: str, files: dict[str, str], options: ReadOptions) -> list[str]:
    """`files` are by suffix. Returns those that were read."""
    reader = _OwnFileReader(entry, tree, audio, options)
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


def _tier_guesses(
    place: str, tiers: list[textgrids.Tier], chosen: list[textgrids.Tier], left_out: list[textgrids.Tier]
) -> tuple[Guess, ...]:
    """The guess that the chosen tiers hold what is said, if there was a choice."""
    rivals = [tier for tier in left_out if not tier.is_no_speech and tier.level != "phone"]
    are_speakers = not any(tier.level for tier in chosen)
    if not chosen or len(tiers) == 1 or not (rivals or are_speakers):
        return ()
    example = f"{place}: {show_values({tier.name: tier.turns[0].text for tier in tiers})}"
    if are_speakers:
        what = "every tier of an unknown name is a speaker's"
        patterns = ["*"]
        rivals += chosen if len(chosen) > 1 else []
    else:
        patterns = sorted({f"* - {tier.kind}" if " - " in tier.name else tier.name for tier in chosen})
        what = f"the speech is in the tier {' and '.join(map(repr, patterns))}"
    others = tuple((f"only {tier.name!r} is speech", ("--tier", tier.name)) for tier in rivals)
    return (Guess(what, example, repeated("--tier", *patterns), others),)


class _OwnFileReader:
    """Reads the files that are named after one recording into its entry."""

    def __init__(self, entry: Entry, tree: Tree, audio: str, options: ReadOptions) -> None:
        self._entry = entry
        self._tree = tree
        self._audio = audio
        self._options = options
        self._encoding = options.encoding

    def _header(self) -> Decoder:
        """A closed decoder of the audio, which still says its rate and length."""
        with self._tree.open(self._audio) as file, open_decoder(file) as decoder:  # type: ignore[arg-type]
            return decoder

    def _label_turns(self, text: str, unit: str) -> list[Supervision]:
        return timed.label_turns(text, _UNITS_PER_SECOND.get(unit) or self._header().rate)

    def _turns_of_text(self, text: str, name: str) -> list[Supervision] | None:
        """The turns of a `.txt` or `.lab` file, or None if it is a plain text."""
        unit = self._options.time_unit
        if not unit and timed.is_audacity(text):
            return self._label_turns(text, "seconds")
        is_readable = timed.opens_with_times(text)
        if unit == "none" or not (is_readable or timed.looks_like_labels(text)):
            return None
        if unit:
            return self._label_turns(text, unit)
        example = f"{self._tree.place(name)}: {brief(text.strip())}"
        if not is_readable:
            what = "the numbers are words of the text, since not every line is a start, an end and a label"
            self._entry.guesses += (Guess(what, example, ("--time-unit", "none")),)
            return None
        header = self._header()
        seconds = (header.declared or 0) / header.rate
        last = timed.label_turns(text, 1)[-1]
        ends = {
            unit: last.end / per_second for unit, per_second in (_UNITS_PER_SECOND | {"samples": header.rate}).items()
        }
        is_in_samples = last.duration > 0 and _LEAST_SAMPLES * seconds <= ends["samples"] <= seconds + 1
        readings = {"none": "they are words"} | {
            unit: f"they are times in {unit}, and end at {end:g} s" for unit, end in ends.items() if end <= seconds + 1
        }
        chosen = "samples" if is_in_samples else "none"
        what = f"the two numbers that open each line {'count samples' if is_in_samples else 'are words of the text'}"
        others = tuple((reading, ("--time-unit", unit)) for unit, reading in readings.items() if unit != chosen)
        self._entry.guesses += (Guess(what, example, ("--time-unit", chosen), others),)
        return self._label_turns(text, "samples") if is_in_samples else None

    def _turns_of_textgrid(self, text: str, name: str) -> list[Supervision]:
        entry = self._entry
        tiers = [tier._replace(turns=_without_silence(entry, tier.turns)) for tier in textgrids.read_tiers(text)]
        named = textgrids.named_tiers(tiers, self._options.tiers) if self._options.tiers else None
        tiers = [tier for tier in tiers if tier.turns]
        chosen = textgrids.likely_turn_tiers(tiers) if named is None else [tier for tier in named if tier.turns]
        turns, left_out = textgrids.aligned_turns(tiers, chosen)
        entry.notes += tuple(f"TextGrids whose tier {tier.name!r} was not read" for tier in left_out)
        if not self._options.tiers:
            entry.guesses += _tier_guesses(self._tree.place(name), tiers, chosen, left_out)
        return turns

    def _turns_of_subtitles(self, text: str, suffix: str) -> list[Supervision]:
        turns, is_rolling = subtitle_turns(text, suffix)
        if is_rolling:
            self._entry.notes += ("rolling",)
        # A player times subtitles by the container's clock, on which the audio may start late.
        with contextlib.suppress(BadEntryError):  # which the conversion will meet again, and report
            with self._tree.open(self._audio) as file:
                is_container = find_container(file.read(12))
            lead = self._header().start_seconds if is_container else 0.0
            if _LEAST_LEAD_SECONDS < lead < max((turn.end for turn in turns), default=0):
                self._entry.sources = (self._entry.sources[0]._replace(lead_seconds=lead),)
                self._entry.notes += ("late_audio",)
        return turns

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
            turns = self._turns_of_textgrid(text, name)
        elif suffix in _TIMED:
            turns = self._turns_of_subtitles(text, suffix)
        elif suffix in _ALIGNMENTS:
            first_line = text.strip().partition("\n")[0]
            turns = self._label_turns(text, "samples") if timed.opens_with_times(first_line) else None
            if turns and earlier:
                timed.align(earlier, _ALIGNMENTS[suffix], _without_silence(entry, turns))
                return True
        elif suffix == "json" or not (turns := self._turns_of_text(text, name)):
            if earlier and suffix != "json" and entry.columns.get("text") == summary_columns(earlier).get("text"):
                entry.columns.pop("text", None)  # a written transcript comes before one that is joined from turns
            attach(entry, suffix, self._tree.source(name), content, self._encoding)
            return True
        if turns is None or earlier:
            return False
        set_turns(entry, turns)
        return True
