"""SpecAugment (Park et al., 2019) within each row's own length."""

import dataclasses
from typing import Any

from grainspeech.base.options import Natural, Share
from grainspeech.features import noise
from grainspeech.features.base import FeatureTransform, is_within
from grainspeech.features.normalize import moments
from grainspeech.features.ops import Array, Ops


@dataclasses.dataclass(frozen=True, kw_only=True)
class SpecAugment(FeatureTransform):
    """Masks bands of bins and stretches of frames. It needs seeds. Names and sizes are Lhotse's.

    Args:
      num_feature_masks: Bands to mask.
      features_mask_size: A band has fewer bins than this.
      num_frame_masks: The most stretches to mask.
      frames_mask_size: A stretch has fewer frames than this.
      max_frames_mask_fraction: Short rows get fewer and shorter stretches, to stay within this share.
      time_warp_factor: Moves one point in time by up to this many frames. Off by default, since intervals and
        masks do not move with it.
      value: What masked values become; by default the row's mean.
      p: The chance that a row is changed at all.

    >>> features = gs.Features(gs.features.Mfcc(), transforms=[gs.features.SpecAugment(features_mask_size=3)])
    >>> batch = gs.Loader(corpus, gs.Fixed(4), [features]).batches[0]
    """

    num_feature_masks: Natural = 2
    features_mask_size: Natural = 27
    num_frame_masks: Natural = 10
    frames_mask_size: Natural = 100
    max_frames_mask_fraction: Share = 0.15
    time_warp_factor: Natural = 0
    value: float | None = None
    p: Share = 0.9

    def _apply(self, ops: Ops, features: Array, lengths: Array, seeds: Any) -> Array:
        xp, (rows, frames, bins), row_lengths = ops.xp, features.shape, lengths[:, None]
        seeds = noise.row_seeds(ops, seeds, rows, "SpecAugment")
        sizes = noise.below(ops, seeds, 0, self.num_feature_masks, min(self.features_mask_size, bins))
        in_band = _covered(ops, noise.below(ops, seeds, 1, self.num_feature_masks, bins - sizes + 1), sizes, bins)

        budget = ops.cast(ops.cast(row_lengths, "float32") * self.max_frames_mask_fraction, "int32")
        count = xp.clip(-(-budget // max(self.frames_mask_size, 1)), 1, max(self.num_frame_masks, 1))
        sizes = noise.below(ops, seeds, 2, self.num_frame_masks, xp.clip(budget // count, 0, self.frames_mask_size))
        sizes = sizes * (ops.arange(self.num_frame_masks) < count)
        in_stretch = _covered(
            ops, noise.below(ops, seeds, 3, self.num_frame_masks, row_lengths - sizes + 1), sizes, frames
        )

        value = moments(ops, features, lengths, per_bin=False)[0] if self.value is None else self.value
        warped = self._warp(ops, features, row_lengths, seeds) if self.time_warp_factor else features
        masked = xp.where(in_band[:, None, :] | in_stretch[:, :, None], value, warped)
        is_chosen = noise.uniform(ops, seeds, 4, 1)[:, :, None] < self.p
        return xp.where(is_chosen & is_within(ops, features, lengths), masked, features)

    def _warp(self, ops: Ops, features: Array, lengths: Array, seeds: Array) -> Array:
        """Stretches linearly on both sides of the moved point. A row too short for that stays as it is."""
        xp, reach = ops.xp, self.time_warp_factor
        centre = reach + 1 + noise.below(ops, seeds, 5, 1, lengths - 2 * reach - 2)
        moved = centre - reach + noise.below(ops, seeds, 6, 1, 2 * reach + 1)
        last = xp.clip(lengths - 1, 0, None)
        time, centre, moved, end = (
            ops.cast(x, "float32") for x in (ops.arange(features.shape[1]), centre, moved, last)
        )
        after = centre + (time - moved) * (end - centre) / xp.clip(end - moved, 1, None)
        source = xp.where(lengths > 2 * reach + 2, xp.where(time < moved, time * centre / moved, after), time)
        before = ops.cast(xp.floor(source), "int32")
        first, second = (ops.take(features, xp.minimum(before + step, last)[:, :, None]) for step in (0, 1))
        return first + (second - first) * (source - xp.floor(source))[:, :, None]


def _covered(ops: Ops, starts: Array, sizes: Array, length: int) -> Array:
    places = ops.arange(length)
    return ops.xp.any((starts[:, :, None] <= places) & (places < (starts + sizes)[:, :, None]), axis=1)
