"""`Corpus`: stored examples, and views of them."""

import operator
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, overload

import numpy as np
import pyarrow as pa
import pydantic
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError, brief
from grainspeech.base.options import Count, Factor, Name, NonNegative, Positive, checked
from grainspeech.corpus.columns import sampling
from grainspeech.corpus.columns.filters import CtcFrames, TokenCounter, filtered
from grainspeech.corpus.columns.shown import previewed_arrow, previewed_values
from grainspeech.corpus.example import whole_example
from grainspeech.corpus.view_files import write_view
from grainspeech.corpus.views.added_columns import column_of, with_column
from grainspeech.corpus.views.annotated import AnnotatedView
from grainspeech.corpus.views.concatenation import Concatenation
from grainspeech.corpus.views.crops import CropView
from grainspeech.corpus.views.joins import JoinView
from grainspeech.corpus.views.layers import with_layer
from grainspeech.corpus.views.pairs import read_pairs
from grainspeech.corpus.views.partners import Candidates, PartnerView
from grainspeech.corpus.views.segments import SegmentView
from grainspeech.corpus.views.selection import Picked, Selection
from grainspeech.corpus.views.speeds import SpeedView
from grainspeech.corpus.views.view import Everything, Stage, View
from grainspeech.corpus.views.windows import WindowView
from grainspeech.store.column_tables import field_of
from grainspeech.store.folders import locate
from grainspeech.store.store import Store
from grainspeech.store.stores import Indices, Stores

Change = Callable[[View, int], View]  # from a view, and the index that its first example has in the corpus


class Corpus:
    """One corpus folder, or several folders and views in a row. A Grain random-access source.

    Methods return new views and leave this one as it is. A view keeps its examples in order, unless it says otherwise.

    Args:
      as_of: Opens a folder as it was when it had this many examples, before others were appended, so that a checkpoint
        of that time restores. Several folders take a list.

    >>> corpus = gs.Corpus("corpora/train")
    >>> len(gs.Corpus([corpus[:10], "corpora/train"])) - len(corpus)
    10
    """

    def __init__(
        self, path: "str | Path | Corpus | Sequence[str | Path | Corpus]", *, as_of: int | Sequence[int] | None = None
    ) -> None:
        listed: Any = [path] if isinstance(path, str | os.PathLike | Corpus) else path
        listed = list(listed) if hasattr(listed, "__iter__") else [None]
        if not all(isinstance(item, str | os.PathLike | Corpus) for item in listed):
            raise GrainspeechError(f"Corpus: path is {brief(path)}; it should be a path, a view, or a list of those.")
        if not listed:
            raise GrainspeechError("Corpus: the list of paths is empty.")
        sizes: Any = [None] * len(listed) if as_of is None else np.atleast_1d(as_of).tolist()
        has_views = any(isinstance(item, Corpus) for item in listed)
        if as_of is not None and (has_views or list(map(type, sizes)) != [int] * len(listed)):
            raise GrainspeechError(
                f"Corpus: as_of is {brief(as_of)}; it should be a number of examples for each folder."
            )
        self._view: View
        if has_views:
            corpora = [item if isinstance(item, Corpus) else Corpus(item) for item in listed]
            self._view = Concatenation([view for corpus in corpora for view in corpus._parts()])
        else:
            self._view = Everything(Stores(list(map(Store, listed, sizes))))

    # A Mix overrides these four, and so every method below works on it.

    def _parts(self) -> list[View]:
        return [self._view]

    def _changed(self, change: Change, warn: bool = True) -> "Corpus":
        return corpus_of(change(self._view, 0))

    def _picked(self, indices: Indices, description: str) -> "Corpus":
        return corpus_of(Picked(self._view, indices, description))

    def _changed_as_a_whole(self, change: Callable[[View], View]) -> "Corpus":
        return corpus_of(change(self._view))

    def _kept(self, indices: Indices, description: str) -> "Corpus":
        def keep(view: View, first: int) -> View:
            return Selection.of(view, indices[(first <= indices) & (indices < first + len(view))] - first, description)

        return self._changed(keep)

    def __len__(self) -> int:
        return len(self._view)

    def __repr__(self) -> str:
        # Grain compares this text when it restores a source, so it holds no path.
        return f"Corpus({len(self):,} examples, {self._view.stores.fingerprint}{self._view.fingerprint})"

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[index] for index in range(len(self)))

    @overload
    def __getitem__(self, index: slice) -> "Corpus": ...
    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...
    def __getitem__(self, index: int | slice) -> Any:
        """An example: `id`, `audio`, `sample_rate`, every column and every named array. A slice gives a view.

        Audio is float32, (samples,) or (samples, channels). What an example lacks is None.
        """
        if isinstance(index, slice):
            return self._picked(np.arange(*index.indices(len(self))), "a slice")
        if not hasattr(index, "__index__") or np.ndim(index):
            raise TypeError(f"A corpus takes a number or a slice, and got {brief(index)}. For others, see select().")
        return whole_example(self._view, int(self._indices([operator.index(index)])[0]))

    def _indices(self, indices: Any) -> Indices:
        given = np.asarray(indices)
        if given.ndim != 1 or (len(given) and given.dtype.kind not in "iu"):
            raise GrainspeechError(f"Indices must be a list or array of whole numbers, and are {brief(indices)}.")
        given = given.astype(np.int64)
        outside = (given < -len(self)) | (given >= len(self))
        if outside.any():
            raise IndexError(f"There is no example {given[outside][0]} in a corpus of {len(self)}.")
        return np.where(given < 0, given + len(self), given)

    @property
    def columns(self) -> list[str]:
        return list(self._view.columns)

    def column(self, name: str, indices: Any = None) -> list[Any]:
        """One column, for every example or for `indices`, such as a batch's `index`. Reads no audio.

        `text` and `supervisions` are what each example shows, as in `corpus[i]`.

        >>> corpus.column("id", [0, 2])
        ['clip0', 'clip2']
        """
        field_of(self._view, name)
        chunks = self._view.chunks() if indices is None else [self._indices(indices)]
        return [value for chunk in chunks for value in previewed_values(self._view, name, chunk)]

    @checked
    def to_arrow(self, columns: Sequence[Name] | None = None) -> pa.Table:
        """The columns as a pyarrow Table, with no audio. Irregular lists and objects are JSON text.

        >>> corpus.to_arrow(["id", "duration"]).num_rows == len(corpus)
        True
        """
        listed = [previewed_arrow(self._view, name) for name in (self.columns if columns is None else columns)]
        return pa.table([values for _, values in listed], pa.schema(field for field, _ in listed))

    @checked
    def with_column(self, name: Name, values: Any) -> "Corpus":
        """With one more column, or new values in one, held in memory. `gs.relabel` stores one.

        Args:
          values: One for each example in order, a mapping from every id to its value, or a pandas Series
            that is indexed by id.

        >>> corpus.with_column("shout", [text.upper() for text in corpus.column("text")])[0]["shout"]
        'AA'
        """
        table = column_of(self._view, name, values)
        return self._changed(lambda view, first: with_column(view, table.slice(first, len(view))))

    @checked
    def with_layer(self, path: str | Path) -> "Corpus":
        """With the columns and arrays that `gs.annotate` stored for these examples. They replace any of their names.

        A layer that was made for other examples is refused, so call this first, and filter or sort afterwards.

        >>> _ = gs.annotate(corpus, lambda batch: {"n": batch["audio_lengths"]}, gs.Fixed(8), output="layers/n")
        >>> corpus.with_layer("layers/n").column("n") == corpus.column("num_samples")
        True
        """
        return self._changed_as_a_whole(lambda view: with_layer(view, locate(path)))

    def select(self, indices_or_mask: Any) -> "Corpus":
        """The examples at these indices, in the order given, or those at which a boolean mask is true.

        >>> corpus.select([3, 1]).column("id")
        ['clip3', 'clip1']
        """
        given = np.asarray(indices_or_mask)
        if given.dtype != bool:
            return self._picked(self._indices(given), "select")
        if given.shape != (len(self),):
            raise GrainspeechError(f"select: the mask has shape {given.shape}, and there are {len(self):,} examples.")
        return self._picked(np.flatnonzero(given), "select")

    def sort(self, *columns: str) -> "Corpus":
        """The examples in the order of a column, and where that is equal, of the next. A Mix sorts each corpus.

        None comes last, and examples that are equal in all the columns keep their order.

        >>> corpus[:9].sort("speaker", "id").column("id")[:3]
        ['clip0', 'clip7', 'clip1']
        """
        if not columns or not all(isinstance(name, str) for name in columns):
            raise GrainspeechError(
                f"sort takes the names of columns, as in sort('speaker', 'id'), and got {brief(columns)}."
            )
        return self._changed(lambda view, first: Picked(view, sampling.sorted_indices(view, columns), None))

    @checked
    def filter(
        self,
        *,
        min_duration: NonNegative | None = None,
        max_duration: NonNegative | None = None,
        where: str | Mapping[str, Any] | Callable[[Mapping[str, Any]], Any] | None = None,
        tokens: TokenCounter | None = None,
        arrays: Sequence[str] = (),
        ctc: CtcFrames | None = None,
    ) -> "Corpus":
        """The examples that meet every given condition.

        Args:
          min_duration: Seconds, included.
          max_duration: Seconds, included.
          where: An expression on columns, such as `"lang == 'en' and snr > 10"`; a mapping from columns to a value or
            a list of values; or a function of an example, which has the columns and no audio.
          tokens: A `Tokens`, `Whisper` or `Chat` field. `where` can then use `tokens` and `tokens_per_second`. For
            `Tokens`, they are None for a text that is missing or cannot be tokenised.
          arrays: Named arrays that an example must have.
          ctc: With `tokens`, keeps the examples that have enough frames for a CTC loss. It maps `sample_rate`, `size`
            and `hop`, for a model that makes `(samples - size) // hop + 1` frames.

        >>> corpus.filter(max_duration=20, where=lambda example: example["id"].endswith("p7")).column("id")
        ['clip7']
        """
        for name in arrays:
            self._view.stores.require_array(name)
        if ctc and not tokens:
            raise GrainspeechError("filter: ctc needs tokens=, the Tokens field that makes the targets.")
        shown = "a function" if callable(where) else where
        description = _call(
            "filter",
            min_duration=min_duration,
            max_duration=max_duration,
            where=shown,
            arrays=arrays or None,
            ctc=ctc and tuple(ctc),
        )
        bounds = min_duration or 0, np.inf if max_duration is None else max_duration

        def keep(view: View, first: int) -> View:
            count = tokens.counter(corpus_of(view)) if tokens and len(view) else None
            return filtered(view, self._view.columns, bounds, where, count, ctc, arrays, description)

        return self._changed(keep)

    @checked
    def subset(self, *, examples: Count | None = None, hours: Positive | None = None, seed: int = 0) -> "Corpus":
        """A random part: exactly `examples`, or as close to `hours` as the next example allows.

        With one seed, a larger subset contains every smaller one.

        >>> len(corpus.subset(examples=5))
        5
        """
        if examples is not None and hours is None:
            kept = sampling.pick_examples(self._view, examples, seed)
        elif hours is not None and examples is None:
            kept = sampling.pick_hours(self._view, hours, seed)
        else:
            raise GrainspeechError("subset takes either examples= or hours=.")
        return self._kept(kept, _call("subset", examples=examples, hours=hours, seed=seed))

    @checked
    def split(
        self, fractions: tuple[Positive, ...], *, by: str | None = None, seed: int = 0, stable: bool = False
    ) -> "list[Corpus]":
        """Random parts that share no example and together hold all of them.

        Args:
          by: A column. With `speaker`, no speaker is in two parts, and sizes are as near to `fractions` as that allows.
          stable: An example's part depends on its id, or its `by` value, and the seed alone, so none moves when others
            come or go. Sizes are then right only on average.

        >>> train, valid = corpus.split([0.7, 0.3], by="speaker", stable=True)
        >>> set(train.column("speaker")) & set(valid.column("speaker"))
        set()
        """
        sampling.warn_of_leaks(self._view, by)
        description = _call("split", fractions=list(fractions), by=by, seed=seed, stable=stable or None)
        parts = sampling.split(self._view, fractions, seed, by, stable)
        views = [self._kept(kept, f"{description}[{number}]") for number, kept in enumerate(parts)]
        if stable and not all(map(len, views)):
            warnings.warn(f"{description} left a part empty. Try another seed.", stacklevel=1)
        return views

    @checked
    def partition(self, by: Name) -> "dict[Any, Corpus]":
        """A view for each value of a column, in the order of the values.

        >>> mix = gs.Mix(corpus.partition("label").values(), temperature=2)
        """
        groups = sampling.partition(self._view, by)
        return {value: self._picked(indices, f"partition({by!r})[{value!r}]") for value, indices in groups.items()}

    @checked
    def crop(self, seconds: Positive) -> "Corpus":
        """A random stretch of each example, new in each epoch. A shorter example stays whole.

        Every field shows that stretch. It starts on the frame grid of the arrays that the loader reads.

        >>> gs.Loader(corpus.crop(0.5), gs.Fixed(4)).batches[0]["audio"].shape
        (4, 4000)
        """
        return self._changed(lambda view, first: CropView(view, seconds))

    @checked
    def speeds(self, factors: Annotated[tuple[Factor, ...], pydantic.Field(min_length=1)]) -> "Corpus":
        """All the examples once for each factor, played that much faster, pitch included. Adds the column `speed`.

        Ids gain `_sp0.9` and the like. Arrays and frame labels keep their rate, by taking the nearest frame.

        >>> corpus[:1].speeds([0.9, 1.0]).column("id")
        ['clip0_sp0.9', 'clip0']
        """
        if len(set(factors)) < len(factors):
            raise GrainspeechError(f"speeds: {list(factors)} has a factor twice.")

        def played(view: View, first: int) -> View:
            stage = Stage(f"speeds({list(factors)})", len(view), len(view) * len(factors))
            return Concatenation([SpeedView(view, factor) for factor in factors], (*view.stages, stage))

        return self._changed(played)

    @checked
    def join(self, seconds: Positive, *, by: Name | Sequence[Name] | None = None) -> "Corpus":
        """Runs of neighbours as one example each, end to end, of up to `seconds`. A longer example stays whole.

        A run has `text`, `supervisions`, and `previous_text`: that of the run before, or empty at the start of a
        group and after examples that were left out. Any other column has the value that its members share, or None.

        Args:
          by: A column, or several, that must not change within a run. Nor do the rate and the channels.

        >>> corpus[:3].join(30)[0]["text"]
        'aa bb cc'
        """
        return self._changed(lambda view, first: JoinView(view, seconds, _names(by)))

    @checked
    def segments(self, max_seconds: Positive = 30) -> "Corpus":
        """Long recordings as runs of whole supervisions, with their true gaps, of up to `max_seconds`.

        A segment has `text`, `supervisions` and `previous_text` as for `join`. Examples and batches gain
        `segment_example`, an index into this corpus, and `segment_start`, in samples. Supervisions that overlap stay
        together, even if that makes a longer segment.

        >>> gs.Corpus("corpora/meetings").segments(max_seconds=4).column("text")
        ['good morning all', 'shall we start']
        """
        return self._changed(lambda view, first: SegmentView(view, max_seconds, first))

    def annotated(self) -> "Corpus":
        """An example for each stretch that is annotated: a UEM's regions, or an STM without its ignored stretches.

        Elsewhere nobody has said whether there is speech, so a mask there would teach silence. The stretches that are
        left out are in the column `unannotated`. Examples and batches gain `annotated_example`, an index into this
        corpus, and `annotated_start`, in samples.

        >>> meetings = gs.Corpus("corpora/meetings").with_column("unannotated", [[{"start": 2, "duration": 0.5}]])
        >>> meetings.annotated().column("duration")
        [2.0, 5.5]
        """
        return self._changed(AnnotatedView)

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
        """A lazy view in which each window is an example.

        A window has its own text and supervisions, and its source's other columns. Examples and batches gain
        `window_example`, an index into this corpus, and `window_start`, in samples at the stored rate.

        Args:
          seconds: The length of a window.
          hop: From one start to the next; by default, `seconds`.
          last: A window that would pass the end is kept short (`pad`), moved back to end there (`align`),
            or left out (`drop`). Only `drop` leaves an example shorter than a window with none.
          centered: NeMo's VAD frames instead: `samples // hop` windows, centred on the multiples of the hop,
            with zeros outside the example.
          normalize: Give each whole example mean 0 and peak 1 before it is cut.

        >>> gs.Corpus("corpora/meetings").windows(3).column("duration")
        [3.0, 3.0, 2.0]
        """
        if centered and last != "pad":
            raise GrainspeechError("windows: centered frames are all whole, so they take no last=.")
        policy = "centered" if centered else last
        description = _call("windows", seconds=seconds, hop=hop, last=policy)
        return self._changed(  # type: ignore[return-value]
            lambda view, first: WindowView(view, seconds, hop or seconds, policy, normalize, description, first)
        )

    @checked
    def with_partner(
        self,
        name: Name,
        *,
        same: Name | Sequence[Name] | None = None,
        different: Name | Sequence[Name] | None = None,
        drop_alone: bool = False,
    ) -> "Corpus":
        """Gives each example a partner: another example of this view, drawn anew in each epoch.

        Two partners of one example differ from each other. A partner is on a clock of its own, which later views leave
        alone. `Audio(stream=name)` loads its audio, and any field reads its columns and arrays as `name.text` and so
        on. Batches gain `<name>_index`, an index into this corpus.

        Args:
          same: A column, or several, in which the two must be equal.
          different: A column in which they must differ. With several, they differ in at least one.
          drop_alone: Leave out the examples that can have no partner. Otherwise they are an error.

        >>> fields = [gs.Label("speaker"), gs.Audio(name="prompt", stream="prompt"), gs.Label("prompt.speaker")]
        >>> batch = gs.Loader(corpus.with_partner("prompt", same="speaker"), gs.Fixed(4), fields).batches[0]
        >>> bool((batch["speaker"] == batch["prompt_speaker"]).all())
        True
        """
        corpus = self
        conditions = (_names(same), _names(different))
        kept = None
        if drop_alone:
            counts = self._view.each(Candidates(self._view, *conditions).counts)
            corpus = self._kept(np.flatnonzero(counts), f"with_partner({name!r}, drop_alone=True)")
            kept = None if counts.all() else np.flatnonzero(counts)
        return corpus._changed_as_a_whole(lambda view: PartnerView(view, name, *conditions, kept, len(self)))

    @checked
    def pairs(self, trials: Path) -> "Corpus":
        """A view in which each line of a NeMo pair manifest or of a trial list is an example.

        The lines name this corpus's examples by path or id. A pair has `audio`, `audio2` and the line's `label`; its
        `duration` is the longer recording's, and its other columns are the first's. Fields read the second as they do
        a partner called `audio2`. `crop` and `speeds` change both.

        >>> fields = [gs.Audio(), gs.Audio(name="audio2", stream="audio2"), gs.Label()]
        >>> gs.Loader(corpus.pairs("trials.txt"), gs.Fixed(2), fields, shuffle=False).batches[0]["label"].tolist()
        [1, 0]
        """
        return self._changed(lambda view, first: read_pairs(view, trials))

    @checked
    def save(self, path: str | Path) -> None:
        """Writes this view to one file, for `gs.load_view`. It holds the choices, and no audio or code.

        >>> corpus.filter(where=lambda example: example["snr"] > 15).crop(2).save("clean.view")
        """
        write_view(self._description(), Path(path))

    @checked
    def write(
        self,
        folder: str | Path,
        *,
        layout: Literal["runs", "shuffled_runs"] | None = None,
        codec: Literal["pcm", "fastflac", "flac", "opus"] | None = None,
        overwrite: bool = False,
        workers: Count | None = None,
        progress: bool | None = None,
    ) -> "Corpus":
        """Stores these examples as a corpus of their own, with their columns, arrays and layers, and opens it.

        It holds no audio that the view leaves out. The folder may be in a bucket. If it is interrupted, the same call
        continues. A Mix is written without its weights. Other arguments are as for `convert`.

        Args:
          codec: By default audio stays as it is stored, and whole examples are copied without decoding.

        >>> corpus.filter(where="speaker == 's3'").write("corpora/s3", workers=1).column("id")[:2]
        ['clip3', 'clip10']
        """
        from grainspeech.conversion.write_view import write_as_corpus  # which is built on this module

        summary = write_as_corpus(unweighted_view(self), folder, layout, codec, overwrite, workers, progress)
        return Corpus(summary.output)

    def _description(self) -> Any:
        return self._view


class Windows(Corpus):
    """What `Corpus.windows` returns."""

    _view: WindowView

    @property
    def counts(self) -> Indices:
        """How many windows each source example has."""
        return self._view.counts.copy()

    @checked
    def timeline(
        self, index: Any, scores: Any, *, frame_rate: Positive | None = None
    ) -> dict[int, NDArray[np.float32]]:
        """Puts window scores back on their recordings.

        Args:
          index: The `index` of any batches, joined. Filler rows may stay in.
          scores: (windows, ...), in the same order.
          frame_rate: The scores are (windows, frames, ...), with this many frames a second.

        Returns:
          For each source example that has a score, (steps, ...): at `k * hop` seconds, the mean over the
          scored windows that cover that instant, and NaN where none does. With `frame_rate`, the steps are
          frames, and each is the mean of the windows' frames that fall on it.

        >>> gs.Corpus("corpora/meetings").windows(4, hop=2).timeline([0, 1, 2], [1.0, 0.0, 1.0])[0].tolist()
        [1.0, 0.5, 0.5, 1.0]
        """
        indices = self._indices(index)
        values = np.asarray(scores)
        if values.shape[:1] != indices.shape or not np.isfinite(values).all():
            raise GrainspeechError(
                f"timeline needs a finite score for each of {indices.shape} windows, and got {values.shape}."
            )
        if frame_rate and values.ndim < 2:
            raise GrainspeechError(
                f"timeline: frame_rate needs scores of (windows, frames, ...), and got {values.shape}."
            )
        if frame_rate:
            return self._view.frame_timeline(indices, values, frame_rate)
        if values.ndim > 2:
            warnings.warn(
                f"timeline takes scores of shape {values.shape} to hold for whole windows. If their second axis is "
                "frames, pass frame_rate=, or unlike instants are averaged.",
                stacklevel=1,
            )
        return self._view.timeline(indices, values)


def corpus_of(view: View) -> Corpus:
    corpus = object.__new__(Windows if isinstance(view, WindowView) else Corpus)
    corpus._view = view
    return corpus


def view_of(corpus: Corpus) -> View:
    """The package's way in. Views are not public."""
    return corpus._view


def unweighted_view(corpus: Corpus) -> View:
    """The view that has each example once. For a Mix, that is its corpora in a row."""
    return Concatenation(corpus._parts()) if corpus._view.weighting else corpus._view


def _names(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def _call(name: str, **arguments: Any) -> str:
    return f"{name}({', '.join(f'{key}={brief(value)}' for key, value in arguments.items() if value is not None)})"
