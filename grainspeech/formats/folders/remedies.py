"""Finds the options that would read a folder's unread transcripts. Each is tried before it is offered."""

import contextlib
import dataclasses

from grainspeech.base.errors import BadEntryError, GrainspeechError
from grainspeech.formats.entries.entry import Entry, ReadOptions, Rejected
from grainspeech.formats.entries.paths import is_audio_name
from grainspeech.formats.folders.annotations import Annotations, suffix_of
from grainspeech.formats.folders.own_files import OWN_SUFFIXES
from grainspeech.formats.folders.trees import Tree
from grainspeech.formats.folders.unread import Remedy

_MOST_TRIALS = 12  # a summary shows no more


def try_transcripts(tree: Tree, audio: list[str], options: ReadOptions, wanted: str | None) -> Remedy | None:
    """Reads a tree under other options, until a row is described by the file `wanted`, or by any file."""
    others = [name for name in tree.names if not is_audio_name(name)]
    with contextlib.suppress(GrainspeechError, BadEntryError):
        annotations = Annotations(tree, audio, others, options)
        if any(isinstance(item, Rejected) for item in annotations.read_tables()):
            return None
        owner = wanted and annotations.owner(wanted)
        for name in audio:
            if owner and annotations.id_of(name) != owner:
                continue
            entry = Entry(tree.place(name), (tree.source(name),), {"path": name})
            annotations.describe(entry, name)
            if wanted not in annotations.unread and entry.columns.keys() & {"text", "supervisions"}:
                return Remedy(options.folder_arguments(), entry.show())
    return None


class Remedies:
    """The remedies for the files that `annotations` left unread. One file of each pattern is tried."""

    def __init__(self, tree: Tree, audio: list[str], annotations: Annotations, options: ReadOptions) -> None:
        self._tree = tree
        self._audio = audio
        self._annotations = annotations
        self._options = options
        self._endings = (*options.ignore_endings, *annotations.endings_to_ignore())
        self._tried: dict[tuple[str, bool], Remedy | None] = {}

    def pattern_of(self, name: str) -> tuple[str, Remedy | None]:
        """The pattern that a file counts under, and its remedy."""
        pattern, may_be_named = self._annotations.pattern_of(name)
        if may_be_named:
            options = dataclasses.replace(self._options, transcripts=(pattern,))
        elif self._endings != self._options.ignore_endings and suffix_of(name) in OWN_SUFFIXES:
            options = dataclasses.replace(self._options, ignore_endings=self._endings)
        else:
            return pattern, None
        trial = pattern, may_be_named
        if trial not in self._tried and len(self._tried) < _MOST_TRIALS:
            # With other endings, the first unread `.txt` may be a README, so any transcript will do.
            self._tried[trial] = try_transcripts(self._tree, self._audio, options, name if may_be_named else None)
        return pattern, self._tried.get(trial)
