"""Crops and transforms inside a field are that field's own. This warns where arrays then only look as if they lined up.

It can be deliberate, so it is not refused. The views of a corpus have no such trouble.
"""

import dataclasses
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence

from grainspeech.corpus.views.view import View
from grainspeech.fields.field import Field
from grainspeech.fields.placement import Placement
from grainspeech.fields.signals.audio import Audio
from grainspeech.fields.signals.features import Features
from grainspeech.fields.specs import Spec
from grainspeech.store.layout import AUDIO
from grainspeech.transforms.mixing import Impulse

Placed = Mapping[str, Placement]
_USE_VIEWS = "corpus.crop() and corpus.speeds() move everything together."


def separate_twins(view: View, fields: Sequence[Field]) -> Iterator[Field]:
    """A `Features` field that repeats an earlier one, on the same recording or a partner, gets draws of its own."""
    seen = []
    for field in fields:
        if isinstance(field, Features) and field.audio and not field.return_audio:
            partner, _, rest = field.reads_from().partition(".")
            audio = field.audio.reading_from(rest or AUDIO) if partner in view.partners else field.audio
            recipe = field.source, field.transforms, audio
            if recipe in seen:
                name = f"{audio.name} of {field.key}"
                field = dataclasses.replace(field, audio=dataclasses.replace(field.audio, name=name))
            seen.append(recipe)
        yield field


def warn_of_misalignment(view: View, fields: Sequence[Field], specs: Mapping[str, Spec]) -> None:
    placed = {name: spec.placement for name, spec in specs.items() if spec.placement.content}
    signals = {name: one for name, one in placed.items() if one.content in ("audio", "stored", "untimed")}
    checks = _misnamed(view, fields), _lone_keys(signals), _shared_by_accident(signals), _unrelated(signals)
    for message in itertools.chain(*checks, _draws_not_shared(specs), _whole_beside_parts(placed, signals)):
        warnings.warn(message, stacklevel=1)


def _misnamed(view: View, fields: Sequence[Field]) -> Iterator[str]:
    for field in fields:
        if (
            isinstance(field, Audio)
            and field.reads_from() == AUDIO
            and field.name in (*view.stores.arrays, *view.partners)
        ):
            yield (
                f"Audio(name={field.name!r}) gives the main audio under that name, and not the stored array "
                f"{field.name!r} or a partner. For that, pass stream={field.name!r}."
            )


def _lone_keys(signals: Placed) -> Iterator[str]:
    keys = [placement.crop_key for placement in signals.values()]
    for name, placement in signals.items():
        if placement.asks_to_share and keys.count(placement.crop_key) == 1:
            yield f"{name!r} has crop_key={placement.crop_key!r}, which is no other field's name or key."


def _draws_not_shared(specs: Mapping[str, Spec]) -> Iterator[str]:
    """Where a `draws_key` does not do to two arrays what it was given for."""
    placed = {name: spec.placement for name, spec in specs.items() if spec.placement.draws_key}
    for name, one in placed.items():
        if not one.asks_to_share_draws:
            continue
        sharing = {
            other_name: other
            for other_name, other in placed.items()
            if other_name != name and (other.draws_key, other.is_partner) == (one.draws_key, one.is_partner)
        }
        if not sharing:
            yield f"{name!r} has draws_key={one.draws_key!r}, which is no other field's on the same example."
        for other_name, other in sharing.items():
            for place, step in enumerate(one.transforms):
                if step not in other.transforms:
                    continue
                if other.transforms[place : place + 1] != (step,):
                    yield (
                        f"{step.describe()} is at different places in the transforms of {name!r} and {other_name!r}, "
                        "so they get different draws. Put the shared transforms first."
                    )
                elif isinstance(step, Impulse) and step.rescale:
                    yield (
                        f"Impulse scales {name!r} and {other_name!r} each by its own level, so they get one room and "
                        "two gains. Give it rescale=False."
                    )


def _shared_by_accident(signals: Placed) -> Iterator[str]:
    hidden = [(name, one) for name, one in signals.items() if one.is_hidden and not one.asks_to_share]
    hidden = [(name, one) for name, one in hidden if not one.asks_to_share_draws]
    for (name, one), (other_name, other) in itertools.combinations(hidden, 2):
        differ = one.transforms and other.transforms and one.transforms != other.transforms
        if one.draws_key == other.draws_key and (differ or (one.crop and other.crop)):
            yield (
                f"{name!r} and {other_name!r} get the same random draws, because their audio has one name. Give "
                "each Audio its own name= for independent views, or one crop_key= if they are meant to line up."
            )


def _unrelated(signals: Placed) -> Iterator[str]:
    """Two crops of one recording with different keys are two views of it, and are meant to differ."""
    timed = [(name, one) for name, one in signals.items() if one.content != "untimed"]
    for (name, one), (other_name, other) in itertools.combinations(timed, 2):
        shares_crop = one.content == other.content == "audio" and one.crop_key == other.crop_key
        if (
            one.content == other.content == "audio"
            and one.stream == other.stream
            and not (shares_crop and (one.crop or other.crop))
        ):
            continue
        in_step = one.moves == other.moves and (not one.moves or one.draws_key == other.draws_key)
        if not in_step or one.crop != other.crop or (one.crop and not shares_crop):
            yield (
                f"{name!r} ({one.history()}) and {other_name!r} ({other.history()}) show different stretches of "
                f"an example, so they do not line up. {_USE_VIEWS}"
            )


def _whole_beside_parts(placed: Placed, signals: Placed) -> Iterator[str]:
    for name, placement in placed.items() if signals else ():
        heard = [(other, one) for other, one in signals.items() if one.content == "audio"]
        if placement.content == "times" and heard and all(one.crop or one.moves for _, one in heard):
            yield (
                f"{name!r} has times of the whole example, and {heard[0][0]!r} is {heard[0][1].history()}. {_USE_VIEWS}"
            )
        elif placement.content in ("text", "times") and all(signal.is_cut for signal in signals.values()):
            yield f"{name!r} is the whole transcript, and {min(signals)!r} is cut short."
        if placement.content == "labels" and all(signal.crop or signal.moves for signal in signals.values()):
            yield (
                f"{name!r} is the sequence of the whole example, and {min(signals)!r} is "
                f"{signals[min(signals)].history()}. If it has a label for each frame, give it frame_rate=. "
                f"Then {_USE_VIEWS}"
            )
