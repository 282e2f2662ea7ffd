"""A view whose text column is what each example shows, so that it can be tokenised once like a stored column."""

import pyarrow as pa

from grainspeech.base.fingerprints import hash_texts
from grainspeech.clock.turn_index import turns_cache_key
from grainspeech.corpus.columns.shown import (
    CutTextError,
    follows_clock,
    require_stored,
    shown_texts,
    shown_values,
    transcripts_of,
)
from grainspeech.corpus.views.channels import warn_of_all_channels
from grainspeech.corpus.views.derived import OneToOne
from grainspeech.corpus.views.segments import PREVIOUS_TEXT
from grainspeech.corpus.views.view import View
from grainspeech.store.column_tables import Indices, field_of
from grainspeech.store.column_types import to_arrow
from grainspeech.supervisions.supervision import TEXT


class _WithShownText(OneToOne):
    """A view that cuts examples, with what is said in each in place of its source's text."""

    def __init__(self, parent: View, column: str, must_have_all: bool) -> None:
        self.made_columns = {column: pa.string()}
        super().__init__(parent)
        self._must_have_all = must_have_all

    @property
    def fingerprint(self) -> str:
        return self.parent.fingerprint

    def make_column(self, name: str, indices: Indices) -> pa.Array:
        view = self.parent
        clock = self.clock(indices, None)
        if follows_clock(view, name) and not view.is_cut_from_longer(name):  # only its channels are chosen
            return to_arrow(shown_values(view, name, indices, clock), "mixed")
        texts = shown_texts(view, name, transcripts_of(view, indices, clock))
        for index, text in zip(indices.tolist(), texts, strict=True):
            if self._must_have_all and text.fault:
                raise CutTextError.of(view, name, index, text.fault)
        return to_arrow([text.text for text in texts], "mixed")

    def column_checksum(self, name: str) -> str:
        return hash_texts(self.stores.cache_key(name), turns_cache_key(self.stores), str(self._must_have_all))


def with_shown_text(view: View, column: str, must_have_all: bool = False) -> View:
    """The view in which a text column is what each example shows.

    With `must_have_all`, an example whose words are not known is an error. Otherwise its text is None.
    """
    field_of(view, column)
    if view.channels is not None and column not in (TEXT, PREVIOUS_TEXT):
        warn_of_all_channels(column)
    is_joined = view.time.joins and column != "text" and column in view.stores.columns
    if not (view.is_cut_from_longer(column) or follows_clock(view, column) or is_joined):
        return view
    require_stored(view, column, "Tokens")
    return _WithShownText(view, column, must_have_all)
