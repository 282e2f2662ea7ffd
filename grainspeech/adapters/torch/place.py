"""Which steps each `for` loop over a `TorchLoader` has."""

from typing import Any

from grainspeech.base.errors import GrainspeechError
from grainspeech.loading.schedule import Schedule


class Place:
    """The step after the last batch handed out, and whether the next loop goes on from there."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self.restore(schedule.start, is_saved=schedule.start > 0)

    def restore(self, step: int, is_saved: bool = True) -> None:
        self.step = step
        self._saved = step if is_saved else None
        self._epoch: int | None = self._schedule.epoch_of(step)  # of the next loop, if that goes on from `step`

    def set_epoch(self, epoch: int) -> None:
        if epoch < 0:
            raise GrainspeechError(f"TorchLoader: there is no epoch {epoch}; they count from 0.")
        first = self._schedule.first_step(epoch)
        if not (self.step == self._saved and first <= self.step <= self._schedule.first_step(epoch + 1)):
            self.step, self._saved = first, None
        self._epoch = epoch

    def next_epoch(self) -> int:
        return self._schedule.epoch_of(self.step - 1) + 1 if self._epoch is None else self._epoch

    def next_loop(self) -> range:
        epoch = self.next_epoch()
        return range(
            self._schedule.first_step(epoch) if self._epoch is None else self.step, self._schedule.first_step(epoch + 1)
        )

    def about_to_make(self, step: int) -> None:
        """Should it fail, the next loop tries it again."""
        self.step = step
        self._epoch = self._schedule.epoch_of(step)

    def handed_out(self, step: int) -> None:
        """A loop that is left here is not taken up again. It also ends an empty rest of a saved epoch."""
        self.step, self._epoch, self._saved = step, None, None

    def steps_in_epoch(self) -> int:
        epoch = self._schedule.epoch_of(self.step) if self._epoch is None else self._epoch
        return self._schedule.first_step(epoch + 1) - self._schedule.first_step(epoch)


class WorkerLoops:
    """Tells the workers of a DataLoader, which have only copies of the place, which loop they are in."""

    SHAPE = (64, 2 + 1024)  # ranks on one machine, which share it if they were started with one loader

    def __init__(self, shared: Any) -> None:
        """`shared` has integers in shared memory: the first loop's start and epoch, then each worker's loops."""
        self._shared = shared

    def start_from(self, place: Place, rank: int | None) -> None:
        """With no rank, it is for all of them."""
        rows = self._shared if rank is None else self._shared[rank % len(self._shared)][None]
        rows[:, 0] = place.next_loop().start
        rows[:, 1] = place.next_epoch()
        rows[:, 2:] = 0

    def have_run(self, rank: int) -> bool:
        return bool(self._shared[rank % len(self._shared), 2])

    def begin(self, schedule: Schedule, rank: int, worker: int) -> range:
        row = self._shared[rank % len(self._shared)]
        start = int(row[0])
        epoch = int(row[1])
        loops = int(row[2 + worker])
        row[2 + worker] = loops + 1
        return range(schedule.first_step(epoch + loops) if loops else start, schedule.first_step(epoch + loops + 1))
