"""Views whose labels are those of some channels. A loader makes one where its fields choose channels."""

import functools
import warnings
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from grainspeech.base.fingerprints import hash_texts
from grainspeech.clock.pieces import Pieces
from grainspeech.clock.turn_index import whole_index
from grainspeech.corpus.columns.shown import transcripts_of
from grainspeech.corpus.views.derived import OneToOne
from grainspeech.corpus.views.example_map import Draw
from grainspeech.corpus.views.partners import PartnerView
from grainspeech.corpus.views.view import Everything, View
from grainspeech.store.column_tables import python_values
from grainspeech.store.column_types import to_arrow
from grainspeech.store.stores import Indices
from grainspeech.supervisions.labels import SHARED_LABELS, summary_columns
from grainspeech.supervisions.supervision import SUPERVISIONS, TEXT

EXAMPLE_ITSELF = ""  # as opposed to a partner
Choices = Mapping[str, tuple[int, ...]]  # for the example itself and for each partner


class _OnChannels(OneToOne):
    """Stored rows, with the supervisions of some channels, and the speaker and other labels that those have."""

    def __init__(self, parent: View, channels: tuple[int, ...]) -> None:
        self.made_columns = {name: pa.string() for name in SHARED_LABELS if name in parent.columns}
        super().__init__(parent)
        self.channels = channels

    @property
    def fingerprint(self) -> str:
        return hash_texts("channels", repr(self.channels))

    def clock(self, indices: Indices, draw: Draw | None) -> Pieces:
        return self.parent.clock(indices, draw)._replace(channels=self.channels)

    def make_column(self, name: str, indices: Indices) -> pa.Array:
        listed = transcripts_of(self, indices, self.clock(indices, None)).turns(with_stored_text=False)
        heard = (summary_columns([turn.stored for turn in turns if turn.is_own]) for turns in listed)
        stored = python_values(self.parent, name, indices)
        values = [labels.get(name) if value is None else value for labels, value in zip(heard, stored, strict=True)]
        return to_arrow(values, "mixed")

    def cache_key(self, name: str) -> str:
        return hash_texts(super().cache_key(name), self.stores.cache_key(SUPERVISIONS))


def can_have_turns_by_channel(view: View) -> bool:
    stores = view.stores
    return SUPERVISIONS in stores.columns and any(part.lengths["channels"].max() > 1 for part in stores.parts)


def has_turns_by_channel(view: View) -> bool:
    """Whether choosing a channel can choose among the supervisions of a view's folders."""
    if not can_have_turns_by_channel(view):
        return False
    stores = view.stores
    first_rows = np.cumsum([0, *map(len, stores.parts)])[:-1]
    return bool(whole_index(stores).names_channels(first_rows).any())


def warn_of_all_channels(column: str) -> None:
    warnings.warn(
        f"The column {column!r} has the words of every channel, and the audio keeps only some. Only a `text` of whole "
        "recordings follows that choice. Convert each side with --channel, or correct the text before other views.",
        stacklevel=1,
    )


def on_channels(view: View, choices: Choices) -> View:
    """The same examples, with the turns, text and speakers of the chosen channels."""
    if TEXT in view.unstored_columns:
        warn_of_all_channels(TEXT)

    @functools.cache  # views that share a parent must go on sharing it
    def rebuilt(view: View, heard: str) -> View:
        if isinstance(view, Everything):
            return _OnChannels(view, choices[heard]) if heard in choices else view
        copied = view.with_parents(lambda parent: rebuilt(parent, heard))
        if isinstance(view, PartnerView) and isinstance(copied, PartnerView):
            copied.source = rebuilt(view.source, view.name)
        return copied

    return rebuilt(view, EXAMPLE_ITSELF)
