"""Warns of arrays that look as if they lined up in time, and do not. It can be deliberate, so it is not refused."""

import itertools
import warnings
from collections.abc import Iterator, Sequence

from grainspeech.fields.base import BoundField, Placement


def warn_of_misalignment(fields: Sequence[BoundField]) -> None:
    placed = [field.placement for field in fields if field.placement]
    for message in (*_lone_keys(placed), *_shared_by_accident(placed), *_unrelated(placed), *_stale_labels(placed)):
        warnings.warn(message, stacklevel=1)


def _lone_keys(placed: list[Placement]) -> Iterator[str]:
    for one in placed:
        if one.asks_to_share and not any(other.key == one.key and other is not one for other in placed):
            yield f"{one.name!r} has crop_key={one.key!r}, which is no other field's name or key, so it shares no crop."


def _shared_by_accident(placed: list[Placement]) -> Iterator[str]:
    for one, other in itertools.combinations([one for one in placed if one.is_hidden and not one.asks_to_share], 2):
        differ = one.transforms and other.transforms and one.transforms != other.transforms
        if one.draws == other.draws and (differ or (one.crop and other.crop)):
            yield (
                f"{one.name!r} and {other.name!r} get the same random draws, because their audio has one name. Give "
                "each Audio its own name= for independent views, or one crop_key= if they are meant to line up."
            )


def _unrelated(placed: list[Placement]) -> Iterator[str]:
    """Two crops of the audio with different keys are two views of it, and are meant to differ."""
    for one, other in itertools.combinations([one for one in placed if one.kind != "labels"], 2):
        both_audio, one_key = one.kind == other.kind == "audio", one.key == other.key
        if both_audio and (not one_key or not (one.crop or other.crop)):
            continue
        in_step = one.moves == other.moves and (not one.moves or one.draws == other.draws)
        if not in_step or one.crop != other.crop or (one.crop and not both_audio):
            yield (
                f"{one.name!r} ({one.history()}) and {other.name!r} ({other.history()}) show different stretches of "
                "an example, so they do not line up. Aligned crops arrays and audio together, and Audio fields line up "
                "if they have one crop_key, one crop, and no transform that moves time."
            )


def _stale_labels(placed: list[Placement]) -> Iterator[str]:
    signals = [one for one in placed if one.kind != "labels"]
    if signals and all(one.crop or one.moves for one in signals):
        for labels in (one for one in placed if one.kind == "labels"):
            yield (
                f"{labels.name!r} is the sequence of the whole example, and {signals[0].name!r} is "
                f"{signals[0].history()}, so labels for each frame would not line up with it. Supervisions and "
                "Mask do follow."
            )
