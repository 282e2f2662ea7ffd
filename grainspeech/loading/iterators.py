"""A loader's Grain iterators, whose checkpoints restore on any number of processes."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

import grain
import jax

from grainspeech.base import frozen
from grainspeech.loading.prefetch import Maker
from grainspeech.loading.schedule import Schedule

T = TypeVar("T")
_STATE_FILE = "state.json"


async def _write_state(directory: Any, text: str | None) -> None:
    created = await directory.await_creation()
    if text:
        await asyncio.to_thread((created / _STATE_FILE).write_text, text)


def _read_state(directory: Any) -> Any:
    return json.loads(next(iter(directory.glob(frozen.GRAIN_STATE_FILES)), directory / _STATE_FILE).read_text())


class _SavedOnce(grain.DatasetIterator):
    """An iterator with hooks for Orbax that write one file.

    Grain's own hooks write a file for each process, which restores only on as many.
    """

    async def save(self, directory: Any) -> Awaitable[None]:
        return _write_state(directory, json.dumps(self.get_state()) if jax.process_index() == 0 else None)

    async def load(self, directory: Any) -> Awaitable[None]:
        return self._load_state(directory)

    async def _load_state(self, directory: Any) -> None:
        self.set_state(await asyncio.to_thread(_read_state, directory))


class MappedIterator(_SavedOnce):
    """Calls a function of each batch and its step, in the loop's thread. Its state is the loader's."""

    def __init__(self, parent: grain.DatasetIterator, function: Callable[[Any, int], Any]) -> None:
        super().__init__(parent)
        self._function = function

    @property
    def step(self) -> int:
        return self._parent.step

    def __next__(self) -> Any:
        step = self.step
        batch = next(self._parent)
        return None if batch is None else self._function(batch, step)

    def get_state(self) -> dict[str, Any]:
        return self._parent.get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        self._parent.set_state(state)


class StepIterator(_SavedOnce, Generic[T]):
    """A loader's iterator, which makes the coming batches on threads.

    Unlike Grain's own prefetching iterator, it skips nothing after an error, and its threads end with it.
    """

    def __init__(self, schedule: Schedule, make: Maker[Any], finish: Callable[[Any], T] = lambda made: made) -> None:
        """`make` runs ahead on threads, and `finish` in the caller."""
        super().__init__()
        self._schedule = schedule
        self._finish = finish
        start = schedule.start
        stride = schedule.stride
        self._turns = schedule.prefetch(
            lambda turn, raise_if_cancelled: make(start + turn * stride, raise_if_cancelled),
            0,
            self._turn_of(schedule.stop),
        )

    def _turn_of(self, step: int) -> int:
        return -((self._schedule.start - step) // self._schedule.stride)

    @property
    def step(self) -> int:
        """The step of the next batch."""
        return self._schedule.start + self._turns.step * self._schedule.stride

    def __next__(self) -> T:
        self._assert_not_closed()
        made = next(self._turns)
        try:
            return self._finish(made)
        except BaseException:
            self._turns.seek(self._turns.step - 1)
            raise

    def get_state(self) -> dict[str, Any]:
        return self._schedule.state(self.step)

    def set_state(self, state: dict[str, Any]) -> None:
        self._turns.seek(self._turn_of(self._schedule.restore(state)))

    def start_prefetch(self) -> None:
        self._turns.start()

    def close(self) -> None:
        self._turns.pause()
        super().close()
