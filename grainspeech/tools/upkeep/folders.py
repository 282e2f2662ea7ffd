"""The folder that a job on a finished corpus works in."""

from pathlib import Path

from grainspeech.base.errors import GrainspeechError
from grainspeech.corpus.corpus import Corpus, view_of
from grainspeech.store.store import Store


def store_of(corpus: Corpus | str | Path, job: str) -> Store:
    """Opened anew. A view stands for its folder."""
    if not isinstance(corpus, Corpus):
        return Store(corpus)
    folders = {part.folder for part in view_of(corpus).stores.parts}
    if len(folders) > 1:
        raise GrainspeechError(f"{job} works on one folder, and {view_of(corpus)} is several. Call it for each.")
    return Store(folders.pop())
