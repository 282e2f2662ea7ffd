"""Finds what describes each audio file of a folder or a zip: files of its name, and tables that have its id."""

import contextlib
import fnmatch
import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from grainspeech.base.errors import BadEntryError, GrainspeechError
from grainspeech.formats.entries.entry import Entry, ReadOptions, Rejected, Unread
from grainspeech.formats.entries.guesses import Guess, repeated, show_values
from grainspeech.formats.entries.paths import is_documentation
from grainspeech.formats.folders.own_files import OWN_SUFFIXES, describe_by_files, set_turns
from grainspeech.formats.folders.shared_files import TURN_READERS, ById, judge_table
from grainspeech.formats.folders.trees import Tree
from grainspeech.formats.parsing.timed_transcripts import is_audacity, outside_regions
from grainspeech.supervisions.supervision import SUPERVISIONS, TEXT, UNANNOTATED

_TABLE_SUFFIXES = ("txt", "tsv", "csv", "trans", "")
_MOST_ENDINGS = 4
_MOST_RIVALS = 3


def stem_of(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0]


def suffix_of(name: str) -> str:
    return posixpath.splitext(name)[1][1:].lower()


def _folders(name: str) -> set[str]:
    return set(name.split("/")[:-1])


def _patterns_of(chosen: list[str], names: list[str]) -> list[str]:
    """One pattern for just the chosen files if they end alike, as LibriSpeech's tables do, or else their names."""
    if len(chosen) > 1:
        ending = os.path.commonprefix([name[::-1] for name in chosen])[::-1]  # noqa: RUF071 - by character
        if sum(name.endswith(ending) for name in names) == len(chosen):
            return [f"*{ending}"]
    return chosen


class Annotations:
    """`unread` is what remains of the other files, once every audio file has been described."""

    def __init__(self, tree: Tree, audio: list[str], others: list[str], options: ReadOptions) -> None:
        self._tree = tree
        self._options = options
        self.unread = dict.fromkeys(others)
        self._stems = Counter(map(self.id_of, audio)) if others or options.transcripts else Counter()
        self._audio_folders = {posixpath.dirname(name) for name in audio}
        self._folder_names = {part for folder in self._audio_folders for part in folder.split("/") if part}
        self._chosen, self._outside = self._choose(others)
        self._own: dict[str, list[str]] = defaultdict(list)
        for name in others:
            if (owner := self.owner(name)) and self._is_wanted(name):
                self._own[owner].append(name)
        self._by_id = {role: ById(self._stems, options.encoding) for role in ("text", *TURN_READERS)}
        self._unsure = dict[str, str]()  # tables that may hold transcripts, each with a pattern for its like
        self._rival_tables = list[str]()  # that have the audio's ids too, and were passed over
        self._is_text_guessed = False
        self._table_patterns = list[str]()  # for `--transcripts`, of the tables that were read

    def id_of(self, audio: str) -> str:
        stem = stem_of(audio)
        return next((stem.removesuffix(end) for end in self._options.ignore_endings if stem.endswith(end)), stem)

    def _choose(self, others: list[str]) -> tuple[set[str], list[Path]]:
        """What `--transcripts` names in the tree, and outside it."""
        chosen = set()
        outside = []
        for given in self._options.transcripts:
            pattern = os.path.relpath(given, self._tree.root) if os.path.isfile(given) else given
            if matches := [
                name for name in others if name == pattern or fnmatch.fnmatch(name.lower(), pattern.lower())
            ]:
                chosen.update(matches)
            elif os.path.isfile(given):
                outside.append(Path(given))
            else:
                raise GrainspeechError(f"--transcripts {given} is no file, and matches none in {self._tree.root}.")
        return chosen, outside

    def owner(self, name: str) -> str | None:
        """The id that a file is named after, as `a.txt` and `a.en.vtt` are after `a`."""
        stems = stem_of(name), stem_of(stem_of(name))
        return next((stem for stem in stems if stem in self._stems), None) if suffix_of(name) in OWN_SUFFIXES else None

    def _is_wanted(self, name: str) -> bool:
        """`a.phones.txt` is taken for the transcript only if asked for."""
        is_plain = stem_of(name) in self._stems
        if suffix_of(name) == "json":
            return is_plain
        return name in self._chosen if self._options.transcripts else is_plain or suffix_of(name) in ("vtt", "srt")

    def read_tables(self) -> Iterator[Rejected | Unread]:
        tables = [name for name in self.unread if not self.owner(name)]
        if self._options.transcripts:
            tables = [
                name
                for name in tables
                if (name in self._chosen and suffix_of(name) in (*_TABLE_SUFFIXES, *TURN_READERS))
                or suffix_of(name) == "uem"
            ]
        else:
            verdicts = {name: self._judge(name) for name in tables if suffix_of(name) in _TABLE_SUFFIXES}
            best = "named" if "named" in verdicts.values() else "prose"
            unsure = [name for name, verdict in verdicts.items() if verdict and best != "named"]
            namesakes = Counter(map(posixpath.basename, unsure))
            for name in unsure:
                base = posixpath.basename(name)
                self._unsure[name] = f"*/{base}" if "/" in name and namesakes[base] > 1 else name
            self._rival_tables = [name for name, verdict in verdicts.items() if verdict and verdict != best]
            self._is_text_guessed = best == "prose" or bool(self._rival_tables)
            tables = [name for name in tables if verdicts.get(name) == best or suffix_of(name) in TURN_READERS]
            self._table_patterns = _patterns_of([name for name in tables if suffix_of(name) != "uem"], self._tree.names)
        for name in tables:
            try:
                with self._tree.on_disk(name) as path:
                    yield from self._read_table(path, name, self._tree.place(name))
            except BadEntryError as error:
                yield Rejected(self._tree.place(name), str(error))
        for path in self._outside:
            yield from self._read_table(path, os.path.abspath(path), str(path))

    def _judge(self, name: str) -> str | None:
        if is_documentation(name) or not os.path.isfile(self._tree.source(name).path):
            return None
        with contextlib.suppress(GrainspeechError, BadEntryError), self._tree.on_disk(name) as path:
            # In any encoding that ids can be read in, so that a table in the wrong one is an error and not passed over.
            return judge_table(path, name, self._options.encoding or "latin-1", self._stems)
        return None

    def _read_table(self, path: Path, name: str, place: str) -> Iterator[Rejected | Unread]:
        if (suffix := suffix_of(name)) in TURN_READERS:
            return self._by_id[suffix].read_turns(path, name, place, suffix)
        return self._by_id["text"].read_texts(path, name, place)

    def _is_of_others(self, words: set[str], audio: str) -> bool:
        """Whether some name, such as a speaker's or a split's, is that of a folder of other audio."""
        return bool((words & self._folder_names) - _folders(audio))

    def _is_transcript(self, name: str) -> bool:
        """Folders of `.txt` and `.lab` files also hold face tracks and phone times, which take many lines."""
        text = (self._tree.read(name) or b"").decode("latin-1").replace("\0", "").lstrip("\xef\xbb\xbf\xff\xfe")
        return len(text.strip().splitlines()) <= 1 or is_audacity(text)

    def _files_of(self, audio: str, key: str) -> dict[str, str]:
        """By suffix: the file beside it, or else one in a folder without audio, where there is no doubt which."""
        files = {}
        folder = posixpath.dirname(audio)
        by_suffix = defaultdict(list)
        for name in self._own.get(key, ()):
            by_suffix[suffix_of(name)].append(name)
        is_asked_for = bool(self._options.transcripts or self._options.ignore_endings)
        for suffix, names in by_suffix.items():
            beside = [name for name in names if posixpath.dirname(name) == folder]
            apart = [name for name in names if posixpath.dirname(name) not in self._audio_folders and suffix != "json"]
            apart = [name for name in apart if not self._is_of_others(_folders(name), audio)]
            if not is_asked_for:
                apart = [name for name in apart if self._stems[key] == 1 or _folders(name) & _folders(audio)]
                apart = [name for name in apart if beside or suffix not in ("txt", "lab") or self._is_transcript(name)]
            candidates = beside or apart
            exactly_named = [name for name in candidates if stem_of(name) == key]
            found = exactly_named or candidates
            if len(found) == 1:
                files[suffix] = found[0]
        return files

    def describe(self, entry: Entry, audio: str) -> None:
        key = self.id_of(audio)
        files = self._files_of(audio, key)
        used = describe_by_files(entry, self._tree, audio, files, self._options) if files else []
        if not self._options.transcripts:
            entry.guesses += tuple(self._own_file_guesses(entry, audio, list(files.values()), used))
        for role, table in self._by_id.items():
            tables, value = table.find(key, audio, self._is_of_others)
            if tables and (role == "uem" or (TEXT if role == "text" else SUPERVISIONS) not in entry.columns):
                used += tables
                if role == "text":
                    entry.columns[TEXT] = value
                elif role == "uem":
                    entry.columns[UNANNOTATED] = [*entry.columns.get(UNANNOTATED, ()), *outside_regions(value)]
                else:
                    set_turns(entry, value)
                    entry.has_turns_by_channel = tables[0] in table.tables_with_channels
                if role == "text" and self._is_text_guessed:
                    entry.guesses += (self._table_guess(tables[0], key, value),)
                if self._stems[key] > 1 and not self._options.ignore_endings:
                    entry.notes += ("shared_id",)
        for name in used:
            self.unread.pop(name, None)

    def _table_guess(self, table: str, key: str, text: str) -> Guess:
        example = f"{self._tree.place(table)}: {show_values({key: text})}"
        others = tuple((f"they are in {name}", ("--transcripts", name)) for name in self._rival_tables[:_MOST_RIVALS])
        what = f"the texts are in {', '.join(self._table_patterns[:_MOST_RIVALS])}"
        return Guess(what, example, repeated("--transcripts", *self._table_patterns), others)

    def _own_file_guesses(self, entry: Entry, audio: str, files: list[str], used: list[str]) -> Iterator[Guess]:
        """The guess that a file is the audio's transcript, if it lies in another folder or was one of several."""
        used = [name for name in used if suffix_of(name) != "json"]
        passed_over = [name for name in files if name not in used and suffix_of(name) != "json"]
        are_beside = all(posixpath.dirname(name) == posixpath.dirname(audio) for name in used)
        if not used or (are_beside and not passed_over) or self._options.ignore_endings:
            return
        patterns = [self._own_pattern(name, audio) for name in used]
        example = f"{self._tree.place(audio)} has {used[0]}: {show_values({TEXT: entry.columns.get(TEXT)})}"
        rivals = [self._own_pattern(name, audio) for name in passed_over]
        others = tuple((f"they are {pattern}", ("--transcripts", pattern)) for pattern in rivals)
        options = repeated("--transcripts", *patterns, *self._table_patterns)
        yield Guess(f"the transcripts are the files {' and '.join(patterns)}", example, options, others)

    def _own_pattern(self, name: str, audio: str) -> str:
        """As `txt/*.txt`: a pattern for the files that are to other audio what this one is to its own."""
        top = name.partition("/")[0]
        folder = f"{top}/" if "/" in name and top != audio.partition("/")[0] else ""
        return f"{folder}*{posixpath.basename(name).removeprefix(self.id_of(audio))}"

    def pattern_of(self, name: str) -> tuple[str, bool]:
        """The pattern that an unread file is counted under, and whether `--transcripts` may read it by that."""
        if name in self._unsure:
            return self._unsure[name], True
        owner = self.owner(name)
        suffix = suffix_of(name)
        if owner:
            pattern = "*" + posixpath.basename(name).removeprefix(owner)
        elif suffix:
            pattern = f"*.{suffix}"
        else:
            pattern = ""
        would_help = (owner and suffix != "json") or (suffix in TURN_READERS and stem_of(name) in self._stems)
        return pattern, bool(would_help) and not self._options.transcripts

    def endings_to_ignore(self) -> list[str]:
        """As `_mic1`, if audio files are named after unread transcripts with one of a few such endings added."""
        loose = {stem_of(name) for name in self.unread if suffix_of(name) in OWN_SUFFIXES} - self._stems.keys()
        parts = (re.fullmatch(r"(.+)([-_.][A-Za-z][A-Za-z0-9]*)", stem) for stem in self._stems) if loose else ()
        endings = {part[2] for part in parts if part and part[1] in loose}
        return sorted(endings) if len(endings) <= _MOST_ENDINGS else []
