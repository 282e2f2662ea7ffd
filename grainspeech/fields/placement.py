"""`Placement`: an array's place in time. Planning, packing, masks and the checks of alignment all go by it."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from grainspeech.audio.resample import resampled_length
from grainspeech.clock.pieces import Floats
from grainspeech.corpus.views.view import View
from grainspeech.store.column_tables import Indices
from grainspeech.transforms.base import Transform

Content = Literal["audio", "stored", "untimed", "labels", "text", "times"]


class Placement(NamedTuple):
    """What an array shows of its example, and how its padded axis runs along time. By default it does neither.

    Attributes:
      content: What it holds: audio or features of it, stored frames, a stored array with no frame rate, a sequence of
        labels, all that is said, or instants of supervisions. None if it is not to be compared with other arrays.
      unit: What one step of its padded axis is, if that runs along time.
      view: Whose examples it then shows.
      is_partner: Whether those are partners, on clocks of their own.
      channels: Those of the stored audio that it is made of, if it chooses some.
      unplaced: Why its steps have no instants after all, as a message.
      planned_samples: The most samples that it covers in each length class, if plans are to go by it.
      sample_rate: Of those samples.
      most_seconds: The most of an example that one row shows.
      shown_seconds: From `Rows`, the seconds of each that will not be padding, if that is not simply the example's.
      bounds: From indices, the most that `<name>_lengths` can be.
      steps_in: From seconds to the steps that an example of that duration needs, where no `frame_rate` says so. It
        gives 0 if rows have one length whatever their examples'.
      filled: As `Spec.max_length`, without any padding that the field itself adds.
      can_pack: Whether rows can be joined end to end, which needs padding of zeros on the right.
      crop: The seconds of the field's own random crop, if it has one.
      crop_key: What keys that crop.
      asks_to_share: Whether the user gave that key.
      stream: The recording that it is made from.
      transforms: Those that the recording goes through.
      moves: Descriptions of those that move time.
      draws_key: What keys the transforms.
      asks_to_share_draws: Whether the user gave that key.
      is_hidden: Whether the recording is inside a `Features` field, and not in the batch.
      is_cut: Whether some example loses a part.
    """

    content: Content | None = None
    # Its axis in time.
    unit: Literal["sample", "frame"] | None = None
    view: View | None = None
    is_partner: bool = False
    channels: tuple[int, ...] | None = None
    unplaced: str | None = None
    # How long it is.
    planned_samples: Indices | None = None
    sample_rate: int = 1
    most_seconds: float = math.inf
    shown_seconds: Callable[[Any], Floats] | None = None
    bounds: Callable[[Indices], Indices] | None = None
    steps_in: Callable[[float], int] | None = None
    filled: Indices | None = None
    can_pack: bool = True
    # What the field does to its own copy of the example.
    crop: float | None = None
    crop_key: str = ""
    asks_to_share: bool = False
    stream: str = ""
    transforms: tuple[Transform, ...] = ()
    moves: tuple[str, ...] = ()
    draws_key: str = ""
    asks_to_share_draws: bool = False
    is_hidden: bool = False
    is_cut: bool = False

    @classmethod
    def of_stored_frames(cls, view: View, key: str = "") -> "Placement":
        """The placement of frames that span their whole examples. They are planned at the audio's highest rate."""
        lengths = view.order.lengths
        rate = int(lengths["rate"].max())
        samples = resampled_length(lengths["frames"], lengths["rate"], rate)
        return cls("stored", "frame", view, planned_samples=samples, sample_rate=rate, crop_key=key)

    @property
    def runs_along_time(self) -> bool:
        return self.unit is not None

    @property
    def longest_seconds(self) -> float:
        """The duration of the longest row that is planned."""
        return 0.0 if self.planned_samples is None else self.planned_samples.max() / self.sample_rate

    def history(self) -> str:
        """What the field did to it, for messages."""
        steps = [f"cropped to {self.crop:g} s"] if self.crop else []
        steps += [f"moved by {move}" for move in self.moves]
        return " and ".join(steps) or "whole"
