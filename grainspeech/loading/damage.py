"""`DamagePolicy`: what a loader does when a batch has an example that cannot be read."""

import warnings

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.errors import DamageError
from grainspeech.loading.assembly import Assembly, Request
from grainspeech.loading.binding import Binding
from grainspeech.loading.shapes import ShapeLimits
from grainspeech.store.block_reader import DamagedSpanError
from grainspeech.store.stores import Indices

_STAND_INS_TRIED = 64


class DamagePolicy:
    """Names the damaged example in an error, or with `on_error="skip"` puts another in its place. Thread-safe.

    Attributes:
      damaged: From the id of each example that was skipped to the cause.
    """

    def __init__(self, binding: Binding, seed: int, skips: bool) -> None:
        self._binding = binding
        self._view = binding.view
        self._seed = seed
        self._skips = skips
        self.damaged: dict[str, str] = {}

    def mend(self, request: Request, error: DamagedSpanError) -> tuple[Request, NDArray[np.bool_]]:
        """The request with a stand-in for each damaged row, and whether each row is still its own example.

        Damaged rows become filler, so that shapes and steps stay those of other hosts.
        """
        examples = request.examples()
        damage = {example: self._damage_of(request.alone(*example)) for example in dict.fromkeys(examples)}
        lost = {example: cause for example, cause in damage.items() if cause}
        (first_index, _), first_cause = next(iter(lost.items()), (examples[0], error))
        if not self._skips:
            raise self._named(first_cause, first_index, "Loader(on_error='skip') goes on without it") from None
        if lost and not self.damaged:
            warnings.warn(f"Skipping damaged examples; see Loader.damaged. The first: {first_cause}", stacklevel=1)
        self.damaged |= {self._view.id_of(index): str(cause) for (index, _), cause in lost.items()}
        others = [(index, index) for index in self._fitting(request.limits).tolist()]
        candidates = (example for example in [*damage, *others] if example not in lost)
        stand_in = next((example for example in candidates if not self._damage_of(request.alone(*example))), None)
        if stand_in is None:
            raise self._named(first_cause, first_index, "Too much is lost to make a batch") from None
        indices, draws = np.array([stand_in if example in lost else example for example in examples]).T
        is_sound = np.array([example not in lost for example in examples])
        return request._replace(indices=indices, draws=draws), is_sound

    def _named(self, error: DamageError, index: int, cure: str) -> DamageError:
        return DamageError(f"{self._view.named(error, index)} {cure}.")

    def _damage_of(self, request: Request) -> DamageError | None:
        try:
            Assembly(self._binding, self._seed, request).batch(np.ones(1, bool))
        except DamagedSpanError as error:
            return DamageError(str(error))
        return None

    def _fitting(self, limits: ShapeLimits | None) -> Indices:
        """Some examples that would fit the batch's shape."""
        order = self._view.order
        count = order.lengths["count"][: limits.length_classes if limits else 1].sum()
        others = order.at_ranks(np.linspace(0, count - 1, _STAND_INS_TRIED, dtype=np.int64))
        if limits and limits.tokens is not None:
            others = others[self._binding.token_counts(others) <= limits.tokens]
        if limits and limits.budgeted:
            name, most = limits.budgeted
            if self._binding.specs[name].lengths:
                others = others[self._binding.lengths(name, others) <= most]
        return others
