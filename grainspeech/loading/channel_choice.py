"""The channels that a loader's audio keeps choose the turns, the text and the speakers of all its fields."""

from collections.abc import Sequence

from grainspeech.corpus.views.channels import EXAMPLE_ITSELF, has_turns_by_channel, on_channels
from grainspeech.corpus.views.view import SECOND, View
from grainspeech.fields.field import Field
from grainspeech.fields.labels.checks import check_channels
from grainspeech.fields.seeds import Seeds
from grainspeech.fields.signals.aligned import Aligned
from grainspeech.fields.signals.array import Array
from grainspeech.fields.signals.audio import Audio
from grainspeech.fields.signals.features import Features
from grainspeech.store.layout import AUDIO

SIGNAL_FIELDS = (Audio, Features, Array, Aligned, Seeds)  # which read no label


def _audio_of(field: Field) -> Audio | None:
    if isinstance(field, Features) and not isinstance(field.source, str):
        return field.audio or Audio()
    return field if isinstance(field, Audio) else None


def _chosen_channels(view: View, fields: Sequence[Field]) -> dict[str, tuple[int, ...]]:
    """For the example and for each partner, the channels that any field keeps, if every field lists its own."""
    listed: dict[str, list[tuple[int, ...] | None]] = {}
    for audio in filter(None, map(_audio_of, fields)):
        partner, _, stream = audio.reads_from().partition(".")
        heard, stream = (partner, stream or AUDIO) if partner in view.partners else (EXAMPLE_ITSELF, audio.reads_from())
        if stream == AUDIO:
            # The two sides of a pair are one view, so they have one choice.
            kept = audio.channels if isinstance(audio.channels, tuple) else None
            listed.setdefault(EXAMPLE_ITSELF if heard == SECOND else heard, []).append(kept)
    return {
        heard: tuple(dict.fromkeys(channel for kept in choices for channel in kept or ()))
        for heard, choices in listed.items()
        if None not in choices
    }


def with_chosen_channels(view: View, fields: Sequence[Field]) -> View:
    """The view that the fields are bound to. It is the given one wherever channels make no difference."""
    choices = _chosen_channels(view, fields)
    if not choices or all(isinstance(field, SIGNAL_FIELDS) for field in fields):
        return view
    for channels in choices.values():
        check_channels(view, channels)
    return on_channels(view, choices) if has_turns_by_channel(view) else view
