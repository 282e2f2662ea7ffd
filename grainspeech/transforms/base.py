"""`Transform`, and a list of them made ready for a batch."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import pydantic
from numpy.typing import NDArray

from grainspeech.audio.kernels import Indices
from grainspeech.audio.samples import Signal
from grainspeech.base.errors import GrainspeechError, brief
from grainspeech.base.options import Options, Share, config_key
from grainspeech.transforms.signals import Notes, OneRowDraws, Place, RowDraws, Signals


def bounds(value: float | tuple[float, float]) -> tuple[float, float]:
    low, high = value if isinstance(value, tuple) else (value, value)
    if low > high:
        raise ValueError("be (low, high)")
    return low, high


Finite = Annotated[float, pydantic.Field(allow_inf_nan=False)]
Range = Annotated[Finite | tuple[Finite, Finite], pydantic.AfterValidator(bounds)]
Step = Callable[[Signals, RowDraws], None]  # on the rows of the draws, none of which is empty


class Moved(NamedTuple):
    """A row that was moved in time, as for `Signals.moved`."""

    signal: Signal
    scale: float = 1.0
    shift: float = 0.0


@dataclasses.dataclass(frozen=True)
class Transform(Options):
    """The base of your own transform: a dataclass that defines `apply`. A config can then name it in snake case.

    Any transform can be called as `transform(audio, sample_rate, rng)`, and gives new audio.

    Attributes:
      drawn: The names of the numbers that it reports to `Audio(report=True)`.

    >>> @dataclasses.dataclass(frozen=True)
    ... class Inverted(gs.transforms.Transform):
    ...     def apply(self, audio, sample_rate, rng):
    ...         return -gs.transforms.Gain(20)(audio, sample_rate, rng)
    >>> Inverted()(np.array([0.5, -0.25]), 8000, np.random.default_rng(0)).tolist()
    [-5.0, 2.5]
    """

    p: Share = dataclasses.field(default=1.0, kw_only=True)
    drawn: ClassVar[tuple[str, ...]] = ()
    subclasses: ClassVar[dict[str, type["Transform"]]] = {}  # users', by their config keys

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not cls.is_built_in():
            Transform.subclasses[config_key(cls)] = cls

    def apply(self, audio: NDArray[np.float32], sample_rate: int, rng: np.random.Generator) -> Any:
        """Gives audio of the same shape and timing, or that and a dict of what is in `drawn`.

        Audio is float32, (samples,) or (samples, channels), and may be overwritten. Draw only from `rng`. It is called
        from many threads at once.
        """
        raise NotImplementedError(f"{type(self).__name__} must define apply(self, audio, sample_rate, rng).")

    def __call__(self, audio: Any, sample_rate: int, rng: np.random.Generator) -> NDArray[np.float32]:
        given = np.asarray(audio)
        if given.dtype.kind != "f" or given.ndim not in (1, 2):
            raise GrainspeechError(
                f"{self.describe()} takes floats, (samples,) or (samples, channels), "
                f"and got {given.dtype} {given.shape}."
            )
        layout = (sample_rate, math.prod(given.shape[1:]))
        lengths = np.array([len(given)])
        chain = self._chains.get(layout) or self._chains.setdefault(layout, Chain([self], *layout))
        values = np.zeros((1, chain.room_for(lengths), layout[1]), np.float32)
        values[0, : len(given)] = given.reshape(-1, layout[1])
        signals = Signals(values, lengths)
        chain.run(signals, rng.integers(2**64, size=1, dtype=np.uint64))
        return values[0, : signals.lengths[0]].reshape(-1, *given.shape[1:])

    @functools.cached_property
    def _chains(self) -> dict[tuple[int, int], "Chain"]:
        return {}

    # Built-in transforms that work on whole batches, or move time, override the rest.

    def bind(self, rate: int, channels: int) -> Step:
        """Checks what it can before the first batch."""
        return functools.partial(self._on_batch, rate=rate)

    def _on_batch(self, signals: Signals, draws: RowDraws, rate: int) -> None:
        for signal, own in zip(signals.at(draws.rows).each(), draws.each(), strict=True):
            signals.replace(own.row, *self._on_row(signal, own, rate))

    def _on_row(self, signal: Signal, draws: OneRowDraws, rate: int) -> Moved:
        given = signal[:, 0] if signal.shape[1] == 1 else signal
        made = self.apply(given, rate, draws.generator())
        audio, drawn = made if isinstance(made, tuple) else (made, {})
        if np.shape(audio) != given.shape or drawn.keys() != set(self.drawn):
            raise GrainspeechError(
                f"{self.describe()} must give audio of shape {given.shape} and a value for each of {self.drawn}, and "
                f"gave {np.shape(audio)} and {brief(drawn)}. To change the length, use Custom."
            )
        for name, value in drawn.items():
            draws.note(name, value)
        return Moved(np.reshape(audio, signal.shape))

    def members(self) -> Sequence["Transform"]:
        """Those that it may run."""
        return ()

    def longest(self, lengths: Indices, rate: int) -> Indices:
        """The most samples that it can make of these. Batches are planned for that."""
        return lengths

    def lengths_after(self, lengths: Indices, draws: RowDraws, rate: int) -> None:
        """Changes the lengths of the draws' rows as it will. Where that depends on the samples, they stay."""

    def moves_time(self) -> bool:
        return False

    def shrinkage(self) -> float:
        """The most input that one output sample can use up, so that a crop reads enough."""
        return 1.0

    def longest_either_way(self, lengths: Indices, rate: int) -> Indices:
        made = self.longest(lengths, rate)
        return made if self.p == 1 else np.maximum(made, lengths)


def with_members(transforms: Sequence[Transform], place: Place = ()) -> Iterator[tuple[Place, Transform]]:
    for number, transform in enumerate(transforms):
        yield (*place, number), transform
        yield from with_members(transform.members(), (*place, number))


class Chain:
    """Transforms in a row, at one rate and channel count. Thread-safe.

    Attributes:
      reported: From a transform's place and the name of a draw, which is empty for whether it happened, to the end of
        that array's key and its dtype.
    """

    def __init__(self, transforms: Sequence[Transform], rate: int, channels: int) -> None:
        self._transforms, self._rate = transforms, rate
        self._steps = [transform.bind(rate, channels) for transform in transforms]
        self.reported: dict[tuple[Place, str], tuple[str, Any]] = {}
        counts = collections.Counter[str]()
        for place, transform in with_members(transforms):
            kind = config_key(type(transform))
            counts[kind] += 1
            label = kind if counts[kind] == 1 else f"{kind}{counts[kind]}"
            self.reported[place, ""] = label, np.bool_
            for name in transform.drawn:
                self.reported[place, name] = f"{label}_{name}", np.int32 if name == "index" else np.float32

    def longest(self, lengths: Indices) -> Indices:
        for transform in self._transforms:
            lengths = transform.longest_either_way(lengths, self._rate)
        return lengths

    def room_for(self, lengths: Indices) -> int:
        """The most samples that a row can have at any stage."""
        stages = [lengths.max(keepdims=True)]
        for transform in self._transforms:
            stages.append(transform.longest_either_way(stages[-1], self._rate))
        return int(max(stages)[0])

    def lengths_after(self, lengths: Indices, keys: NDArray[np.uint64]) -> Indices:
        draws = _draws_of(lengths, keys, [])
        lengths = lengths.copy()
        for number, transform in enumerate(self._transforms):
            transform.lengths_after(lengths, draws.for_step(number, transform.p), self._rate)
        return lengths

    def run(self, signals: Signals, keys: NDArray[np.uint64], raise_if_cancelled: Any = lambda: None) -> Notes:
        notes: Notes = []
        draws = _draws_of(signals.lengths, keys, notes)
        for number, (transform, step) in enumerate(zip(self._transforms, self._steps, strict=True)):
            raise_if_cancelled()
            own = draws.for_step(number, transform.p)
            if len(own.rows):
                step(signals, own)
        signals.apply_pending_gains(draws.rows)
        return notes


def _draws_of(lengths: Indices, keys: NDArray[np.uint64], notes: Notes) -> RowDraws:
    rows = np.flatnonzero(lengths)
    return RowDraws(rows, keys[rows], notes)
