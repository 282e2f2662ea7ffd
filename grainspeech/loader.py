"""`Loader`: a corpus, a batching and fields, as a Grain dataset."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import grain
import jax

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.keyed import make_key
from grainspeech.base.options import Count, Natural, checked
from grainspeech.batching.base import Batching
from grainspeech.config import read_config
from grainspeech.corpus.corpus import Corpus, view_of
from grainspeech.corpus.mix import Mix
from grainspeech.fields.field import Batch, Field
from grainspeech.fields.signals.audio import Audio
from grainspeech.loading.batches import Batches, HostRows
from grainspeech.loading.iterators import MappedIterator, StepIterator
from grainspeech.loading.schedule import ENDLESS, Schedule, choose_prefetch
from grainspeech.loading.state import mix_start
from grainspeech.remote.cache import default_cache


def _read_state(state: Mapping[str, Any] | Path) -> Any:
    try:
        return json.loads(state.read_bytes()) if isinstance(state, Path) else state
    except (OSError, ValueError) as error:
        raise GrainspeechError(f"start_state: {state} cannot be read as JSON: {error}.") from None


class _Mappable(grain.IterDataset):
    """Grain's `map` and `random_map`, in a form that the adapters can take apart."""

    _schedule: Schedule

    def __len__(self) -> int:
        return self._schedule.length()

    def __bool__(self) -> bool:
        return True

    def map(self, transform: Any) -> "MappedLoader":
        """Applies a function to each batch. An adapter runs it on its prefetch threads, on this host's rows.

        >>> doubled = gs.Loader(corpus, gs.Fixed(4)).map(lambda batch: {"twice": 2 * batch["audio"]})
        >>> list(next(iter(gs.jax.JaxLoader(doubled))))
        ['twice']
        """
        function = getattr(transform, "map", transform)
        return MappedLoader(self, super().map(transform), functools.partial(_map_batch, function))

    def random_map(self, transform: Any, *, seed: int | None = None) -> "MappedLoader":
        """The same for `function(batch, rng)`. The generator depends on the step and the seed, by default the loader's.

        >>> dice = gs.Loader(corpus, gs.Fixed(4)).random_map(lambda batch, rng: rng.integers(1, 7, 4))
        >>> next(iter(dice)).shape
        (4,)
        """
        if seed is None:
            seed = make_key(self._schedule.batches.seed, "random_map", len(self._schedule.maps)) % 2**32
        function = getattr(transform, "random_map", transform)
        generators = grain.experimental.RngPool(seed)
        mapped = super().random_map(transform, seed=seed)
        return MappedLoader(self, mapped, functools.partial(_random_map_batch, function, generators))


def _map_batch(function: Callable[[Any], Any], batch: Any, step: int) -> Any:
    return function(batch)


def _random_map_batch(function: Callable[..., Any], generators: Any, batch: Any, step: int) -> Any:
    return function(batch, generators.acquire_rng(step))


class MappedLoader(_Mappable):
    """What `Loader.map` returns. Iterated by itself, it calls the function in the loop's thread."""

    def __init__(self, parent: _Mappable, in_grain: grain.IterDataset, function: Callable[[Any, int], Any]) -> None:
        """`in_grain` is Grain's own dataset for the same call, which knows the function's output spec."""
        super().__init__(parent)
        self._in_grain = in_grain
        self._schedule = parent._schedule._replace(maps=(*parent._schedule.maps, function))

    def __iter__(self) -> grain.DatasetIterator:
        return MappedIterator(iter(self._parent), self._schedule.maps[-1])

    @property
    def _element_spec(self) -> Any:
        return grain.experimental.get_element_spec(self._in_grain)


class Loader(_Mappable):
    """Batches as dicts of numpy arrays: the same ones for any host count, thread count or resume point.

    Each epoch has every example exactly once in a row with `valid` set, across all hosts, unless
    the batching says otherwise.

    Args:
      corpus: The examples.
      batching: Which of them go together, and at what shape.
      fields: The arrays besides `index` and `valid`. By default, `[Audio()]`.
      seed: Keys the order and every random draw.
      shuffle: Whether each epoch has a new order.
      epochs: How many; None never ends.
      steps_per_epoch: Cuts the same endless run of batches into epochs of this many steps.
      shard: (this host, number of hosts). By default (0, 1), or what an adapter finds out.
      start_step: Where iteration begins, to go on after a deliberate change.
      start_epoch: The same in epochs. The two add up.
      start_state: For a Mix: the state of one that had other corpora or weights, or of one of its corpora alone, or a
        JSON file with it. Iteration begins at its step, and each corpus that is still there keeps its place. Pass it
        again whenever this run is resumed.
      on_error: With `skip`, an example that cannot be read becomes a filler row, and its id and the cause
        go into the dict `damaged`.
      threads: That read ahead; 0 reads in the caller. By default one for each core, from 2 to 16, and at least 16 for
        cloud storage.
      prefetch: Batches made ahead of their use. By default `2 * threads + 2`, or as many as fit in 1 GiB.

    >>> loader = gs.Loader(corpus, gs.Fixed(8), [gs.Audio(), gs.Label("speaker")], epochs=2)
    >>> len(loader), list(next(iter(loader)))
    (10, ['index', 'valid', 'audio', 'audio_lengths', 'speaker'])
    """

    @checked
    def __init__(
        self,
        corpus: Corpus,
        batching: Batching,
        fields: Sequence[Field] | None = None,
        *,
        seed: int = 0,
        shuffle: bool = True,
        epochs: Count | None = 1,
        steps_per_epoch: Count | None = None,
        shard: tuple[Natural, Count] | None = None,
        start_step: Natural = 0,
        start_epoch: Natural = 0,
        on_error: Literal["fail", "skip"] = "fail",
        threads: Natural | None = None,
        prefetch: Count | None = None,
        start_state: Mapping[str, Any] | Path | None = None,
    ) -> None:
        super().__init__()
        if shard and shard[0] >= shard[1]:
            raise GrainspeechError(f"Loader: shard={shard} must be (this host, number of hosts), counting from 0.")
        carried = None if start_state is None else mix_start(_read_state(start_state))
        if carried and (start_step or start_epoch or not isinstance(corpus, Mix)):
            raise GrainspeechError(
                "Loader: start_state is for a Mix, and takes the place of start_step and start_epoch."
            )
        fields = [Audio()] if fields is None else fields
        batches = Batches(view_of(corpus), batching, fields, seed, shuffle, on_error == "skip", carried)
        rows = shard and HostRows(*shard)
        schedule = Schedule(
            batches, rows, *choose_prefetch(batches, rows or HostRows(), threads, prefetch), steps_per_epoch
        )
        start = carried.step if carried else schedule.first_step(start_epoch) + start_step
        stop = ENDLESS if epochs is None else schedule.first_step(epochs)
        if start > stop:
            raise GrainspeechError(f"Loader: it would start at step {start:,}, and epochs={epochs} ends at {stop:,}.")
        self._schedule = schedule._replace(start=start, stop=stop)
        self._rows = self._schedule.rows or HostRows()
        self.corpus = corpus
        self.steps_per_epoch = schedule.first_step(1)
        self.fields: Mapping[str, Any] = batches.binding.bound
        self.damaged: Mapping[str, str] = batches.damage.damaged
        self.dropped: list[int] = batches.plan.dropped.tolist()
        self.batches: grain.MapDataset = _StepDataset(self._load, stop)

    @classmethod
    def from_config(
        cls,
        config: str | Path | Mapping[str, Any],
        *,
        functions: Mapping[str, Callable[..., Any]] | None = None,
        **overrides: Any,
    ) -> "Loader":
        """A loader from a YAML file or a mapping. `overrides` replace top-level keys, such as `shard`.

        A config runs no code of its own. It can name those of `functions`, as a `function`, a filter's `where`,
        a chat's `messages` or Whisper's `prompt`.

        >>> len(gs.Loader.from_config({"corpus": "corpora/train", "batching": {"fixed": {"size": 8}}}, epochs=3))
        15
        """
        return read_config(config, overrides, functions or {}, cls)

    @classmethod
    def from_nemo(
        cls,
        config: str | Path | Mapping[str, Any],
        *,
        section: str = "train_ds",
        corpus: Corpus | str | Path | None = None,
        cache: str | Path | None = None,
        pad: Literal["zeros", "repeat"] | None = None,
        labels: Sequence[Any] | None = None,
        multi_label: bool = False,
        ignore: Sequence[str] = (),
        tokenizer: Any = None,
        **overrides: Any,
    ) -> "Loader":
        """A loader from a NeMo dataset section, audio-to-label or Lhotse-style. A key that it cannot honour is an
        error.

        Args:
          config: The section, a whole config, or the YAML file of either.
          section: Which one to take from a whole config. Only `train_ds` shuffles by default.
          corpus: The section's manifests, already converted. Otherwise they are converted on first use.
          cache: Where such conversions are kept; `~/.cache/grainspeech` by default.
          pad: In NeMo the model chooses. By default single classes repeat, and other targets get zeros.
          labels: The vocabulary, in place of the section's. Needed for a section other than `train_ds` that has none.
          multi_label: Labels are sequences, as for NeMo's multi-label dataset. A `delimiter` implies it.
          ignore: Keys to go on without.
          tokenizer: For a Lhotse-style section with text, as for `Tokens`. Without it, `labels` are the characters.
          overrides: Arguments of `Loader`, such as `seed` or `shard`.

        >>> len(gs.Loader.from_nemo({"sample_rate": 8000, "batch_size": 8}, corpus="corpora/train"))
        5
        """
        from grainspeech.compat.nemo import asr
        from grainspeech.compat.nemo.loader import read_section
        from grainspeech.compat.nemo.section import find_section

        opened = corpus if corpus is None or isinstance(corpus, Corpus) else Corpus(corpus)
        folder = Path(cache) if cache else default_cache()
        keys = find_section(config, section)
        shard = overrides.get("shard")
        if asr.is_lhotse_style(keys):
            arguments = asr.read_section(keys, section == "train_ds", opened, folder, tokenizer, labels, ignore, shard)
            return cls(**arguments | overrides)
        if tokenizer is not None:
            raise GrainspeechError("tokenizer= is for a Lhotse-style section. Add use_lhotse: true to this one.")
        return cls(
            **read_section(keys, section == "train_ds", opened, folder, pad, labels, multi_label, ignore, shard)
            | overrides
        )

    def __iter__(self) -> StepIterator[Batch]:
        return StepIterator(self._schedule, self._load)

    def set_slice(self, sl: slice, sequential_slice: bool = False) -> None:
        """How each worker of Grain's `mp_prefetch` takes its turns at the steps."""
        if sequential_slice:
            raise GrainspeechError("A Loader's workers take turns at its steps. Leave out sequential_slice.")
        steps = range(self._schedule.start, self._schedule.stop, self._schedule.stride)[sl]
        self._schedule = self._schedule._replace(start=steps.start, stop=steps.stop, stride=steps.step)

    @property
    def _element_spec(self) -> dict[str, Any]:
        """For Grain's `get_element_spec`. An axis whose size differs between batches is None."""
        specs = self.specs()
        merged = {}
        for key, first in specs[0].items():
            axes = zip(*(spec[key].shape for spec in specs), strict=True)
            shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in axes)
            merged[key] = grain.experimental.ShapeDtypeStruct(shape, first.dtype)
        return merged

    def _load(self, step: int, raise_if_cancelled: Callable[[], None] = lambda: None) -> Batch:
        return self._schedule.batches.load(step, self._rows, raise_if_cancelled)

    def timings(self, reset: bool = False) -> dict[str, Any]:
        """Totals of every loop over this loader or its adapters. `reset` starts them again.

        `waited_seconds` is the time that loops spent asking for a batch, and `waited_share` that as a share of their
        time, both apart from each loop's `first_batch_seconds`. `work_seconds`, summed over the threads, has `plan`,
        each field, and an adapter's `transfer`.

        >>> loader = gs.Loader(corpus, gs.Fixed(8))
        >>> len(list(loader)) == loader.timings()["batches"]
        True
        """
        return self._schedule.batches.timings.report(reset)

    def specs(self) -> list[dict[str, jax.ShapeDtypeStruct]]:
        """Every batch shape that this host can meet, ready for `jax.jit(step).lower(...)`.

        >>> [spec["audio"].shape for spec in gs.Loader(corpus.crop(0.5), gs.Fixed(8)).specs()]
        [(8, 4000)]
        """
        specs = self._schedule.batches.specs(lambda rows: len(self._rows.of(rows)))
        return [{key: jax.ShapeDtypeStruct(*spec) for key, spec in batch.items()} for batch in specs.values()]


def schedule_of(loader: Loader | MappedLoader) -> Schedule:
    """The adapters' way in."""
    if not isinstance(loader, _Mappable):
        raise GrainspeechError(
            f"Expected a grainspeech.Loader, or its map or random_map, and got {type(loader).__name__}."
        )
    return loader._schedule


class _StepDataset(grain.MapDataset):
    def __init__(self, load: Callable[[int], Batch], steps: int) -> None:
        super().__init__()
        self._load, self._steps = load, steps

    def __len__(self) -> int:
        return self._steps

    def __getitem__(self, step: int | slice) -> Any:
        # Steps wrap around, as in every Grain dataset: `repeat` relies on it.
        return self.slice(step) if isinstance(step, slice) else self._load(int(step) % self._steps)

    def __iter__(self) -> grain.DatasetIterator:
        # Grain's default would hold 500 batches in memory.
        return iter(self.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)))
