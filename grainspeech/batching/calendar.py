"""Which steps of an endless run belong to which of a plan's epochs."""

from grainspeech.base.locks import ForkSafeLock
from grainspeech.batching.base import Plan


class Calendar:
    """Where epochs differ in length, it counts on from the nearest one whose start it knows. Thread-safe."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._starts = {0: 0}
        self._lock = ForkSafeLock()

    def __reduce__(self) -> tuple[type["Calendar"], tuple[Plan]]:
        return Calendar, (self._plan,)

    def first_step(self, epoch: int) -> int:
        if self._plan.is_regular:
            return epoch * self._plan.steps
        with self._lock:
            if epoch not in self._starts:
                for known in range(max(known for known in self._starts if known < epoch), epoch):
                    self._starts[known + 1] = self._starts[known] + self._plan.steps_in(known)
            return self._starts[epoch]

    def locate(self, step: int) -> tuple[int, int]:
        """The epoch, and the step within it."""
        if self._plan.is_regular:
            return divmod(step, self._plan.steps)
        with self._lock:
            epoch = max(known for known, start in self._starts.items() if start <= step)
            while self.first_step(epoch + 1) <= step:
                epoch += 1
            return epoch, step - self._starts[epoch]

    def anchor(self, step: int) -> list[int] | None:
        """What a saved state needs, beside its step, to be found again without counting from the start."""
        if self._plan.is_regular:
            return None
        epoch = self.locate(max(step - 1, 0))[0]
        return [epoch, self.first_step(epoch)]

    def learn(self, epoch: int, first_step: int) -> None:
        with self._lock:
            self._starts.setdefault(epoch, first_step)
