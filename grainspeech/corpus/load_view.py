"""`load_view`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from grainspeech.base.options import checked
from grainspeech.corpus.corpus import Corpus, corpus_of
from grainspeech.corpus.mix import Mix
from grainspeech.corpus.view_files import read_view


@checked
def load_view(path: str | Path, *, folders: Sequence[str | Path] = ()) -> Corpus:
    """The view that `Corpus.save` wrote, with the same examples, batches and checkpoints, or an error.

    Args:
      folders: Where its corpora are now, in any order. By default each is looked for at the same place relative to the
        file, and then where it was.

    >>> corpus.subset(examples=5).speeds([0.9, 1.1]).save("small.view")
    >>> len(gs.load_view("small.view"))
    10
    """
    root, views = read_view(Path(path).expanduser(), folders)

    def build(described: Any) -> Corpus:
        if isinstance(described, int):
            return corpus_of(views[described])
        return Mix(list(map(build, described["mix"])), **described["options"])

    return build(root)
