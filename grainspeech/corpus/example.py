"""Examples as mappings. A column is read for all of them at once when one asks, and audio only on demand."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.corpus.columns import python_values
from grainspeech.corpus.pieces import Pieces
from grainspeech.corpus.reading import read_frames, signals
from grainspeech.corpus.stores import Indices
from grainspeech.corpus.supervisions import CutTextError, supervisions_on, texts_on
from grainspeech.corpus.views import Draw, View
from grainspeech.errors import DamageError, GrainspeechError, suggest
from grainspeech.store.layout import AUDIO, RAW_TYPES, Encoding


def require_stored(view: View, column: str, purpose: str) -> None:
    if column in view.unstored_columns:
        raise GrainspeechError(
            f"{purpose} cannot follow the column {column!r} in time, since it was given for examples that are not "
            "distinct stored ones. Call with_column before other views, or store it with gs.relabel."
        )


class ExampleList:
    """Some examples of a view, under one draw. With `draw` None they have only their columns."""

    def __init__(self, view: View, indices: Indices, draw: Draw | None) -> None:
        self.view, self.indices, self.draw = view, indices, draw
        self._clock: Pieces | None = None
        self._columns: dict[str, list[Any]] = {}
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
            self._partners[name] = ExampleList(self.view.partner_view(name), indices, self.draw.for_partner(name))
        return self._partners[name]

    def shown_column(self, name: str) -> list[Any]:
        """`text` and `supervisions` are those of the stretch that is shown. A text that cannot be is an error."""
        if name not in self._columns:
            if self.draw is None or name not in ("text", "supervisions") or not self.view.describes_more(name):
                self._columns[name] = python_values(self.view, name, self.indices)
            else:
                require_stored(self.view, name, "A view that cuts examples")
                self._columns[name] = texts_on(self.clock, name) if name == "text" else supervisions_on(self.clock)
        return self._columns[name]

    def supervisions(self) -> list[list[dict[str, Any]]]:
        """Those that each example shows any part of, timed from its start and not clipped.

        An example that has none stored is one, from end to end, with its `text` and `speaker`.
        """
        require_stored(self.view, "supervisions", "A field")
        return supervisions_on(self.clock)

    def stream(self, name: str, position: int) -> NDArray[Any] | None:
        """None if the example lacks it."""
        stores, clock = self.view.stores, self.clock.examples(np.array([position]))
        spans = clock.spans if name == AUDIO else stores.spans(clock.rows, name)
        if (spans["encoding"] == Encoding.ABSENT).any():
            return None
        if not clock.is_whole and not spans["rate"].all():
            raise NoFrameRateError.of(name, self.view)
        pieces, width = clock.on(name, spans), int(spans["width"][0])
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
    @classmethod
    def of(cls, name: str, view: View) -> "NoFrameRateError":
        return cls(
            f"The array {name!r} of {view} has no frame rate, so it cannot follow {min(view.time_edits)}. "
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
            if isinstance(value, CutTextError):
                raise cut_text_error(view, name, int(examples.indices[self._position]), value)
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
    __str__ = GrainspeechError.__str__  # a KeyError would put it in quotes


def cut_text_error(view: View, column: str, index: int, cause: CutTextError) -> CutTextError:
    return CutTextError(
        f"Column {column!r} spans a whole example, so it would not line up with a window or a crop such as "
        f"{view.id_of(index)!r}: {cause}. "
        + ("Use segments() or join(), which keep supervisions whole." if column == "text" else "join() keeps it whole.")
    )


def whole_example(view: View, index: int) -> dict[str, Any]:
    """All of it. A text or an array that cannot follow the view is None. A window has its source's columns."""
    examples = ExampleList(view, np.array([index]), Draw.of(0, 0, np.array([index])))
    (example,), values = examples, dict[str, Any]()
    for name in examples.names():
        try:
            if name in ("text", "supervisions") and name in view.columns and not view.is_random:
                (values[name],) = python_values(view, name, examples.indices)
            else:
                values[name] = example[name]
        except (CutTextError, NoFrameRateError):
            values[name] = None
        except DamageError as error:
            raise view.named(error, index) from None
    return values
