"""The package's exceptions, and helpers that word them alike."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class GrainspeechError(Exception):
    """Something the user can put right. The message names the place, the cause and the way out.

    >>> corpus.column("speakr")
    Traceback (most recent call last):
    grainspeech.base.errors.GrainspeechError: ... has no column 'speakr'. Did you mean 'speaker'?...
    """


class BadEntryError(GrainspeechError):
    """One input entry cannot be converted; the others may be fine."""


class DamageError(GrainspeechError):
    """Stored bytes are missing or are not the ones that were written."""


class StorageError(GrainspeechError):
    """A disk or a bucket refuses a request, or cannot be reached. The stored bytes may be fine."""


class ReplacedError(GrainspeechError):
    """A corpus folder no longer holds what was opened."""

    @classmethod
    def of(cls, folder: object) -> "ReplacedError":
        return cls(
            f"The corpus {folder} was replaced or removed after it was opened. Open it again with gs.Corpus, and "
            "make a new Loader. While a run uses a corpus, write the next one to another folder."
        )


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name and lists the choices."""
    choices = list(known)
    near = difflib.get_close_matches(name, choices, n=1)
    listed = f"Choose from: {', '.join(choices)}."
    return f"Did you mean {near[0]!r}? {listed}" if near else listed


def brief(value: object, limit: int = 80) -> str:
    """`repr(value)`, cut short enough for a message."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise GrainspeechError(
            f"{purpose} needs {module}, which could not be imported ({error}). "
            f'In a clone of grainspeech, run: pip install ".[{extra}]"'
        ) from error
