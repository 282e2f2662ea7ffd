"""`Corpus`: stored examples, and views of them."""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from grainspeech.corpus import sampling
from grainspeech.corpus.pairs import PairView
from grainspeech.corpus.selection import Selection
from grainspeech.corpus.stores import Indices, Stores
from grainspeech.corpus.views import Everything, View
from grainspeech.corpus.where import evaluate
from grainspeech.corpus.windows import WindowView
from grainspeech.errors import DamageError, GrainspeechError, brief, suggest
from grainspeech.options import Count, NonNegative, Positive, checked
from grainspeech.store.column_types import to_python
from grainspeech.store.store import Store


@runtime_checkable
class TokenCounter(Protocol):
    def counter(self, view: View) -> Callable[[Indices], Indices]: ...


class Corpus:
    """One corpus folder, or several in a row. A Grain random-access source.

    Methods return new views and leave this one as it is. A view keeps its examples in stored order.
    """

    @checked
    def __init__(self, path: str | Path | Sequence[str | Path]) -> None:
        paths = [path] if isinstance(path, str | Path) else path
        if not paths:
            raise GrainspeechError("Corpus: the list of paths is empty.")
        self._view: View = Everything(Stores([Store(path) for path in paths]))

    def __len__(self) -> int:
        return len(self._view)

    def __repr__(self) -> str:
        # Grain compares this text when it restores a source, so it holds no path.
        return f"Corpus({len(self):,} examples, {self._view.stores.fingerprint}{self._view.fingerprint})"

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> dict[str, Any]:
        """`id`, `audio`, `sample_rate`, every column and every named array.

        Audio is float32, (samples,) or (samples, channels). What an example lacks is None.
        """
        view, indices = self._view, self._indices([operator.index(index)])
        example = {name: self.column(name, indices)[0] for name in self.columns}
        try:
            signals = [view.stretches(indices, side).signal() for side in range(view.sides)]
            for name in view.stores.arrays if view.has_whole_examples and view.sides == 1 else ():
                values = view.stores.read_array(name, view.rows(indices))
                example[name] = example.get(name) if values is None else values
        except DamageError as error:
            raise view.named(error, int(indices[0])) from None
        audio = ({0: None, 1: signal.reshape(-1)}.get(signal.shape[1], signal) for signal in signals)
        return {"id": example["id"], **dict(zip(("audio", "audio2"), audio, strict=False)), **example}

    def _indices(self, indices: Any) -> Indices:
        found = np.asarray(indices)
        if found.ndim != 1 or (len(found) and found.dtype.kind not in "iu"):
            raise GrainspeechError(f"Indices must be a list or array of whole numbers, and are {brief(indices)}.")
        found = found.astype(np.int64)
        outside = (found < -len(self)) | (found >= len(self))
        if outside.any():
            raise IndexError(f"There is no example {found[outside][0]} in a corpus of {len(self)}.")
        return np.where(found < 0, found + len(self), found)

    @property
    def columns(self) -> list[str]:
        return list(self._view.columns)

    def column(self, name: str, indices: Any = None) -> list[Any]:
        """One column, for every example or for `indices`, such as a batch's `index`. Reads no audio."""
        field = self._view.field(name)
        chunks = self._view.chunks() if indices is None else [self._indices(indices)]
        return [value for chunk in chunks for value in to_python(self._view.column(name, chunk), field)]

    @checked
    def filter(
        self,
        *,
        min_duration: NonNegative | None = None,
        max_duration: NonNegative | None = None,
        where: str | Mapping[str, Any] | None = None,
        tokens: TokenCounter | None = None,
        arrays: Sequence[str] = (),
    ) -> "Corpus":
        """The examples that meet every given condition.

        Args:
          min_duration: Seconds, included.
          max_duration: Seconds, included.
          where: An expression on columns, such as `"lang == 'en' and snr > 10"`, or a mapping from
            columns to a value or a list of values.
          tokens: A `Tokens` field. `where` can then use `tokens` and `tokens_per_second`, which are None for a text
            that is missing or cannot be tokenised.
          arrays: Named arrays that an example must have.
        """
        view = self._view
        count = tokens and tokens.counter(view)
        if unknown := [name for name in arrays if name not in view.stores.arrays]:
            raise GrainspeechError(
                f"{view.stores} has no array {unknown[0]!r}. {suggest(unknown[0], view.stores.arrays)}"
            )

        def column(name: str, indices: Indices) -> pa.Array:
            if not count or name not in ("tokens", "tokens_per_second"):
                return view.column(name, indices)
            counts = count(indices)
            return pa.array(counts if name == "tokens" else counts / view.durations(indices), mask=counts < 0)

        low, high = min_duration or 0, np.inf if max_duration is None else max_duration

        def is_kept(indices: Indices) -> NDArray[np.bool_]:
            mask = evaluate(where, functools.partial(column, indices=indices)) if where else np.ones(len(indices), bool)
            if min_duration or max_duration is not None:
                mask &= (low <= (seconds := view.durations(indices))) & (seconds <= high)
            for name in arrays:
                mask &= view.stores.has_array(view.rows(indices), name)
            return mask

        description = _call(
            "filter", min_duration=min_duration, max_duration=max_duration, where=where, arrays=arrays or None
        )
        if where or arrays:
            return corpus_of(Selection.where(view, is_kept, description))
        return corpus_of(Selection.between(view, low, high, description))

    @checked
    def subset(self, *, examples: Count | None = None, hours: Positive | None = None, seed: int = 0) -> "Corpus":
        """A random part: exactly `examples`, or as close to `hours` as the next example allows.

        With one seed, a larger subset contains every smaller one.
        """
        if examples is not None and hours is None:
            kept = sampling.pick_examples(self._view, examples, seed)
        elif hours is not None and examples is None:
            kept = sampling.pick_hours(self._view, hours, seed)
        else:
            raise GrainspeechError("subset takes either examples= or hours=.")
        return corpus_of(Selection.of(self._view, kept, _call("subset", examples=examples, hours=hours, seed=seed)))

    @checked
    def split(self, fractions: tuple[Positive, ...], *, by: str | None = None, seed: int = 0) -> "list[Corpus]":
        """Random parts that share no example and together hold all of them.

        With `by="speaker"` no speaker is in two parts, and sizes are as near to `fractions` as that allows.
        """
        description = _call("split", fractions=list(fractions), by=by, seed=seed)
        parts = sampling.split(self._view, fractions, seed, by)
        return [corpus_of(Selection.of(self._view, kept, f"{description}[{i}]")) for i, kept in enumerate(parts)]

    @checked
    def windows(
        self,
        seconds: Positive,
        hop: Positive | None = None,
        *,
        last: Literal["pad", "align", "drop"] = "pad",
        centered: bool = False,
        normalize: bool = False,
    ) -> "Windows":
        """A lazy view in which each window is an example, with its source's columns.

        Examples and batches gain `window_example`, an index into this corpus, and `window_start`, in
        samples at the stored rate.

        Args:
          seconds: The length of a window.
          hop: From one start to the next; by default, `seconds`.
          last: A window that would pass the end is kept short (`pad`), moved back to end there (`align`),
            or left out (`drop`). Only `drop` leaves an example shorter than a window with none.
          centered: NeMo's VAD frames instead: `samples // hop` windows, centred on the multiples of the hop,
            with zeros outside the example.
          normalize: Give each whole example mean 0 and peak 1 before it is cut.
        """
        if centered and last != "pad":
            raise GrainspeechError("windows: centered frames are all whole, so they take no last=.")
        policy = "centered" if centered else last
        description = _call("windows", seconds=seconds, hop=hop, last=policy)
        return Windows(WindowView(self._view, seconds, hop or seconds, policy, normalize, description))

    @checked
    def pairs(self, trials: Path) -> "Corpus":
        """A view in which each line of a NeMo pair manifest or of a trial list is an example.

        The lines name this corpus's examples by path or id. A pair has `audio`, `audio2` and the line's
        `label`; its `duration` is the longer recording's. Load both with `Audio()` and `Audio(name=..., side=1)`.
        """
        return corpus_of(PairView(self._view, trials))


class Windows(Corpus):
    """What `Corpus.windows` returns."""

    _view: WindowView

    def __init__(self, view: WindowView) -> None:
        self._view = view

    @property
    def counts(self) -> Indices:
        """How many windows each source example has."""
        return self._view.counts.copy()

    def timeline(self, index: Any, scores: Any) -> dict[int, NDArray[np.float32]]:
        """Puts window scores back on their recordings.

        Args:
          index: The `index` of any batches, joined. Filler rows may stay in.
          scores: (windows, ...), in the same order.

        Returns:
          For each source example that has a score, (steps, ...): at `k * hop` seconds, the mean over the
          scored windows that cover that instant, and NaN where none does.
        """
        indices, values = self._indices(index), np.asarray(scores)
        if values.shape[:1] != indices.shape or not np.isfinite(values).all():
            raise GrainspeechError(
                f"timeline needs a finite score for each of {indices.shape} windows, and got {values.shape}."
            )
        return self._view.timeline(indices, values)


def corpus_of(view: View) -> Corpus:
    corpus = object.__new__(Corpus)
    corpus._view = view
    return corpus


def view_of(corpus: Corpus) -> View:
    """The package's way in. Views are not public."""
    return corpus._view


def _call(name: str, **arguments: Any) -> str:
    return f"{name}({', '.join(f'{key}={brief(value)}' for key, value in arguments.items() if value is not None)})"
