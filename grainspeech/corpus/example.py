"""Examples as mappings. A column is read for all of them at once when one asks, and audio only on demand."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.errors import DamageError, GrainspeechError, suggest
from grainspeech.clock.pieces import Pieces
from grainspeech.clock.reading import read_frames, signals
from grainspeech.clock.transcripts import Transcripts
from grainspeech.clock.turns import Turn
from grainspeech.corpus.columns.shown import (
    CutTextError,
    follows_clock,
    require_stored,
    shown_supervisions,
    shown_texts,
    shown_values,
    transcripts_of,
)
from grainspeech.corpus.views.example_map import Draw
from grainspeech.corpus.views.view import View
from grainspeech.store.column_tables import python_values
from grainspeech.store.layout import AUDIO, RAW_TYPES, Encoding
from grainspeech.store.stores import Indices
from grainspeech.supervisions.spacing import join_texts
from grainspeech.supervisions.supervision import SUPERVISIONS, TEXT


class _UnknownText(NamedTuple):
    """Stands in a column for a text whose words are not known. It raises when that example's is asked for."""

    cause: str


class ExampleList:
    """Some examples of a view, under one draw. With `draw` None they have only their columns.

    For a field, a text whose words are not known is an error. Elsewhere it is the source's, with a warning.
    """

    def __init__(self, view: View, indices: Indices, draw: Draw | None, is_for_a_field: bool = True) -> None:
        self.view, self.indices, self.draw = view, indices, draw
        self._is_for_a_field = is_for_a_field
        self._clock: Pieces | None = None
        self.columns_read: dict[str, list[Any]] = {}
        self._partners: dict[str, ExampleList] = {}

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator["Example"]:
        return (Example(self, position) for position in range(len(self)))

    @property
    def clock(self) -> Pieces:
        if self._clock is None:  # in Python 3.11 a cached_property would make all threads share one lock
            self._clock = self.view.clock(self.indices, self.draw)
        return self._clock

    def names(self) -> list[str]:
        if self.draw is None:
            return list(self.view.columns)
        return list(dict.fromkeys(("id", AUDIO, *self.view.partners, *self.view.columns, *self.view.stores.arrays)))

    def partner_list(self, name: str) -> "ExampleList":
        if name not in self._partners:
            assert self.draw
            indices = self.view.partner_indices(name, self.indices, self.draw)
            self._partners[name] = ExampleList(
                self.view.partner_view(name), indices, self.draw.for_partner(name), self._is_for_a_field
            )
        return self._partners[name]

    @property
    def _is_repeated(self) -> bool:
        """Whether the whole index of turns is worth building.

        A loader comes back to each long recording many times, and must not parse it each time.
        """
        is_cut = self.view.time.cuts
        return self._is_for_a_field and is_cut and SUPERVISIONS in self.view.stores.columns

    def transcripts(self) -> Transcripts:
        return transcripts_of(self.view, self.indices, self.clock, self._is_repeated)

    def shown_column(self, name: str) -> list[Any]:
        if name not in self.columns_read:
            self.columns_read[name] = self._read_column(name)
        return self.columns_read[name]

    def _read_column(self, name: str) -> list[Any]:
        view = self.view
        if not follows_clock(view, name):
            return python_values(view, name, self.indices)
        if self._is_for_a_field:
            require_stored(view, name, "A view that cuts, joins or speeds up examples")
        if self._is_for_a_field and name == TEXT and view.is_cut_from_longer(name):
            texts = shown_texts(view, name, self.transcripts())
            return [_UnknownText(text.fault) if text.fault else text.text for text in texts]
        return shown_values(view, name, self.indices, self.clock, self._is_repeated)

    def supervisions(self) -> list[list[dict[str, Any]]]:
        """For each example, the supervisions that it shows any part of, as dicts.

        Their times count from the example's start, and may lie outside it. In a joined example, each is clipped to its
        own part. An example that has none stored is one, from end to end, with its `text` and `speaker`.
        """
        require_stored(self.view, SUPERVISIONS, "A field")
        return shown_supervisions(self.transcripts())

    def turns(self) -> list[list[Turn]]:
        """For each example, those supervisions with the words that are heard of each.

        A turn has `start` and `end` in seconds, `speaker`, and `text`. Of a turn that is cut, the text is the words of
        its `word` alignment whose middles the example shows. If those are not known, `text` is None and `fault` says
        why. `is_own` is False for a neighbour that overlaps the turn that an example was cut to: its speech is heard,
        but its words are no part of the example's text.
        """
        require_stored(self.view, SUPERVISIONS, "A field")
        if follows_clock(self.view, TEXT):
            require_stored(self.view, TEXT, "A view that cuts examples")
        return self.transcripts().turns()

    @staticmethod
    def join_texts(texts: Iterable[str]) -> str:
        """Texts in a row, as the loader joins them: with a space, except between characters of an unspaced script.

        >>> gs.Rows.join_texts(["we go", "to sea"]), gs.Rows.join_texts(["你好", "世界"])
        ('we go to sea', '你好世界')
        """
        return join_texts(texts)

    def stream(self, name: str, position: int) -> NDArray[Any] | None:
        """One example's audio or array, as the view shows it. It is None if the example lacks it."""
        stores = self.view.stores
        clock = self.clock.examples(np.array([position]))
        spans = clock.spans if name == AUDIO else stores.spans(clock.rows, name)
        if (spans["encoding"] == Encoding.ABSENT).any():
            return None
        if not clock.is_whole and not spans["rate"].all():
            raise NoFrameRateError.of(name, self.view)
        pieces = clock.on(name, spans)
        width = int(spans["width"][0])
        shape = [] if name == AUDIO else stores.frame_shape(name, int(clock.rows[0]))
        if name in stores.recordings:
            values = next(signals(pieces))[1]
            return values if shape or width > 1 else values[:, 0]
        values = np.empty(
            (1, pieces.lengths[0], width), np.result_type(*map(RAW_TYPES.get, spans["encoding"].tolist()))
        )
        read_frames(pieces, values)
        if not shape:
            return values[0, :, 0]
        return values.reshape(values.shape[1], *shape[:-1], width // math.prod(shape[:-1]))


class NoFrameRateError(GrainspeechError):
    """An array has no frame rate, so nothing says which of its frames a view shows."""

    @classmethod
    def of(cls, name: str, view: View) -> "NoFrameRateError":
        return cls(
            f"The array {name!r} of {view} has no frame rate, so it cannot follow a cut, a join or a speed. "
            "Give it one with frame_rates= when writing the corpus, or with frame_rate= in gs.add_arrays."
        )


class Example(Mapping[str, Any]):
    """The columns, `audio` and the arrays, as the view shows them. `partner.name` is one of a partner's."""

    __slots__ = "_examples", "_position"

    def __init__(self, examples: ExampleList, position: int) -> None:
        self._examples, self._position = examples, position

    def __getitem__(self, name: str) -> Any:
        examples, view = self._examples, self._examples.view
        if name in view.columns and name not in view.stores.arrays:
            value = examples.shown_column(name)[self._position]
            if isinstance(value, _UnknownText):
                raise CutTextError.of(view, name, int(examples.indices[self._position]), value.cause)
            return value
        partner, _, rest = str(name).partition(".")
        if examples.draw is not None and partner in view.partners:
            return Example(examples.partner_list(partner), self._position)[rest or AUDIO]
        if examples.draw is not None and (name == AUDIO or name in view.stores.arrays):
            values = examples.stream(name, self._position)
            if values is not None or name not in view.columns:
                return values
        if name in view.columns:  # another example, or folder, has an array of that name
            return examples.shown_column(name)[self._position]
        raise UnknownKeyError(f"An example has no {name!r} here. {suggest(str(name), examples.names())}")

    def __contains__(self, name: object) -> bool:
        return name in self._examples.names()

    def __iter__(self) -> Iterator[str]:
        return iter(self._examples.names())

    def __len__(self) -> int:
        return len(self._examples.names())


class UnknownKeyError(GrainspeechError, KeyError):
    """An example has no such key. It is a `KeyError` too, so that `get` and `in` work."""

    __str__ = GrainspeechError.__str__  # a KeyError would put it in quotes


def whole_example(view: View, index: int) -> dict[str, Any]:
    """All of an example. An array that cannot follow the view is None, and so is a crop's text that is not known."""
    indices = np.array([index])
    examples = ExampleList(view, indices, Draw.of(0, 0, indices), is_for_a_field=False)
    (example,) = examples
    values = dict[str, Any]()
    for name in examples.names():
        try:
            if name == TEXT and view.time.is_random and follows_clock(view, name):
                values[name] = shown_texts(view, name, examples.transcripts())[0].text
            else:
                values[name] = example[name]
        except NoFrameRateError:
            values[name] = None
        except DamageError as error:
            raise view.named(error, index) from None
    return values
