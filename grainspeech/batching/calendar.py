"""Which steps of an endless run belong to which of a plan's epochs."""

from grainspeech.base.locks import ForkSafeLock
from grainspeech.batching.base import Plan


class Calendar:
    """Converts between the steps of a whole run and the epochs of a plan. Thread-safe.

    Where epochs differ in length, it counts on from the nearest one whose start it knows.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._starts = {0: 0}  # the first step of each epoch that is known
        self._lock = ForkSafeLock()

    def __reduce__(self) -> tuple[type["Calendar"], tuple[Plan]]:
        return Calendar, (self._plan,)

    def first_step(self, epoch: int) -> int:
        """Returns the step of the run at which an epoch begins."""
        if self._plan.is_regular:
            return epoch * self._plan.steps
        with self._lock:
            if epoch not in self._starts:
                nearest = max(known for known in self._starts if known < epoch)
                for earlier in range(nearest, epoch):
                    self._starts[earlier + 1] = self._starts[earlier] + self._plan.steps_in(earlier)
            return self._starts[epoch]

    def locate(self, step: int) -> tuple[int, int]:
        """Returns the epoch that a step of the run is in, and the step within that epoch."""
        if self._plan.is_regular:
            return divmod(step, self._plan.steps)
        with self._lock:
            epoch = max(known for known, start in self._starts.items() if start <= step)
            while self.first_step(epoch + 1) <= step:
                epoch += 1
            return epoch, step - self._starts[epoch]

    def anchor(self, step: int) -> list[int] | None:
        """Returns an epoch and its first step, from which a restored state can count on to `step`.

        It is None if all epochs are equally long, since a division then finds the epoch.
        """
        if self._plan.is_regular:
            return None
        epoch = self.locate(max(step - 1, 0))[0]
        return [epoch, self.first_step(epoch)]

    def learn(self, epoch: int, first_step: int) -> None:
        """Notes where an epoch begins, from the `anchor` of a saved state."""
        with self._lock:
            self._starts.setdefault(epoch, first_step)
