"""What a loader and its adapters iterate over: a range of steps, cut into epochs."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from grainspeech.base import frozen
from grainspeech.loading.batches import Batches, HostRows
from grainspeech.loading.corrections import corrections_of, token_fields
from grainspeech.loading.prefetch import Maker, Prefetcher, default_threads
from grainspeech.loading.state import check_state, make_state, read_state

T = TypeVar("T")
ENDLESS = sys.maxsize  # Grain's length for a dataset with no end
_AHEAD_BYTES = 1 << 30
_BUCKET_THREADS = 8  # they mostly wait


def choose_prefetch(batches: Batches, rows: HostRows, threads: int | None, depth: int | None) -> tuple[int, int]:
    """Threads, and the batches made ahead, where the user chose none."""
    if threads is None:
        threads = default_threads()
        if batches.view.stores.is_remote:
            threads = max(threads, _BUCKET_THREADS)
    return threads, depth or max(min(2 * threads + 2, _AHEAD_BYTES // batches.most_bytes(rows)), 2)


class Schedule(NamedTuple):
    """The steps that a loader gives, which of their rows, and how far ahead they are made."""

    batches: Batches
    rows: HostRows | None  # None if the user left the shard to be found out
    threads: int
    depth: int
    epoch_steps: int | None  # if the user chose the length of an epoch
    start: int = 0
    stop: int = ENDLESS
    stride: int = 1  # above 1 in a worker of Grain's mp_prefetch
    maps: tuple[Callable[[Any, int], Any], ...] = ()  # the user's functions, of a batch and its step
    style_corrections: Callable[[], Iterable[frozen.Correction]] = tuple  # finds those that bear on an adapter's style

    def mapped(self, batch: Any, step: int) -> Any:
        for function in self.maps:
            batch = function(batch, step)
        return batch

    def first_step(self, epoch: int) -> int:
        return epoch * self.epoch_steps if self.epoch_steps else self.batches.calendar.first_step(epoch)

    def epoch_of(self, step: int) -> int:
        return step // self.epoch_steps if self.epoch_steps else self.batches.calendar.locate(step)[0]

    def prefetch(self, make: Maker[T], start: int, stop: int) -> Prefetcher[T]:
        return Prefetcher(make, start, stop, self.threads, self.depth, self.batches.timings)

    def length(self) -> int:
        if self.stop == ENDLESS:
            raise TypeError("A loader with epochs=None has no length. Use steps_per_epoch.")
        return self.stop

    def state(self, step: int) -> dict[str, Any]:
        return make_state(step, self.batches.fingerprint, self.batches.calendar.anchor(step), self.batches.plan.record)

    def restore(self, state: Any) -> int:
        """The step to go on from, if the state belongs to a loader that gives the same batches."""
        corrections = []
        # Releases up to 0.2.0 left `random_map` to Grain, which wrapped the state and counted batches from 0.
        counts = []
        while isinstance(state, dict) and state.keys() == {"parent", "index_for_rng"}:
            counts.append(state["index_for_rng"])
            state = state["parent"]
        saved = read_state(state)
        batches = self.batches
        if any(count != saved.step // self.stride for count in counts):
            corrections.append(frozen.RANDOM_MAP)
        check_state(
            saved,
            batches.fingerprint,
            token_fields(batches),
            lambda: [*corrections, *self.style_corrections(), *corrections_of(batches)],
            {
                str(part.folder): list(part.versions())[:-1]
                for part in batches.view.stores.parts
                if part.metadata.earlier
            },
        )
        if saved.anchor:
            batches.calendar.learn(*saved.anchor)
        return saved.step
