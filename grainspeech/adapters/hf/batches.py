"""What a Trainer iterates over in place of a DataLoader."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch

from grainspeech.adapters.hf.inputs import ModelFeed, ModelInputs, RowFacts
from grainspeech.adapters.torch.transfer import Transfer, transfer_to
from grainspeech.base.errors import GrainspeechError
from grainspeech.loading.batches import HostRows
from grainspeech.loading.prefetch import Prefetcher
from grainspeech.loading.schedule import ENDLESS, Schedule
from grainspeech.loading.state import mix_start


class TrainerBatches:
    """For training, each loop takes an epoch's worth from one endless run, so that only its state says where it is.

    For evaluation, each loop is the first epoch.
    """

    def __init__(
        self, schedule: Schedule, rows: HostRows, feed: ModelFeed, device: torch.device, is_training: bool
    ) -> None:
        self._schedule = schedule
        self._rows = schedule.rows or rows
        self.feed = feed
        self._is_training = is_training
        plan = schedule.batches.plan
        self._transfer = transfer_to(device)
        if not is_training and (not plan.is_a_cover or len(plan.dropped)):
            raise GrainspeechError(
                "Evaluation needs every example once, and this loader repeats or drops some. Use Buckets or Fixed "
                "without drop_last, and gs.Corpus([mix]) for a Mix."
            )
        if not is_training and next(iter(plan.steps_by_shape)).segments:
            raise GrainspeechError("Evaluation needs a row for each example. Use Buckets or Fixed, not Packed.")
        self._length = schedule.first_step(1) if is_training else plan.steps
        self.corpus_size = len(schedule.batches.view)
        self.examples = plan.examples_in_epoch(self.corpus_size) * self._length // plan.steps
        self.starts_at_first_batch = schedule.start == 0
        self.is_of_a_mix = schedule.batches.view.weighting is not None
        self.start_state: dict[str, Any] | None = None  # of the earlier Mix that it was made to go on from
        self._steps = self._prefetcher()

    def _prefetcher(self) -> Prefetcher[Any]:
        schedule = self._schedule
        start, stop = (schedule.start, ENDLESS) if self._is_training else (0, self._length)
        return schedule.prefetch(functools.partial(_load, schedule, self._rows, self.feed, self._transfer), start, stop)

    def go_on_from(self, state: dict[str, Any]) -> None:
        """Gives the batches that the loader, which is of a Mix, would have with this `start_state`."""
        start = mix_start(state)
        self._steps.pause()
        self._schedule = self._schedule._replace(batches=self._schedule.batches.going_on_from(start), start=start.step)
        self.start_state = state
        self._steps = self._prefetcher()

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[ModelInputs]:
        if not self._is_training:
            self._steps.seek(0)
        for tensors, facts in itertools.islice(self._steps, self._length):
            self._transfer.hand_over(tensors)
            inputs = ModelInputs(tensors)
            inputs.facts = facts
            yield inputs

    def state_dict(self) -> dict[str, Any]:
        return self._schedule.state(self._steps.step)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._steps.seek(self._schedule.restore(state))

    def pause(self) -> None:
        """Frees what was read ahead."""
        self._steps.pause()


def _load(
    schedule: Schedule, rows: HostRows, feed: ModelFeed, transfer: Transfer, step: int, raise_if_cancelled: Any
) -> tuple[Any, RowFacts]:
    with transfer.reading():
        batch = schedule.batches.load(step, rows, raise_if_cancelled)
        inputs, facts = feed(batch, schedule.mapped(dict(batch), step))
    return transfer.send(inputs), facts
