"""The sample rate and channel count that an `Audio` field gives, or why it cannot give one."""

import numpy as np

from grainspeech.audio.samples import count_channels
from grainspeech.corpus.views import View
from grainspeech.errors import BadEntryError, GrainspeechError


def _example_with(view: View, column: str, value: int) -> str:
    first = int((view.lengths[column] == value).argmax())
    return view.id_of(int(view.by_length(view.lengths["count"][:first].sum(keepdims=True))[0]))


def _only_value(view: View, column: str, what: str, option: str) -> int:
    values = np.unique(view.lengths[column]).tolist()
    if len(values) > 1:
        found = ", ".join(f"{value} (as in {_example_with(view, column, value)!r})" for value in values[:5])
        raise GrainspeechError(f"{view.stores} mixes {what}: {found}. Choose one, as in Audio({option}).")
    return values[0]


def output_format(view: View, rate: int | None, channels: int | tuple[int, ...] | None) -> tuple[int, int]:
    if not view.lengths["channels"].all():
        raise GrainspeechError(
            f"Example {_example_with(view, 'channels', 0)!r} of {view.stores} has arrays but no audio. "
            'Leave the Audio field out, or use filter(where="channels > 0").'
        )
    rate = rate or _only_value(view, "rate", "sample rates", "sample_rate=16000")
    if channels is None:
        return rate, _only_value(view, "channels", "channel counts", "channels=1")
    for have in np.unique(view.lengths["channels"]).tolist():
        try:
            count = count_channels(have, channels)
        except BadEntryError as error:
            example = _example_with(view, "channels", have)
            raise GrainspeechError(f"Audio(channels={channels}), example {example!r}: {error}.") from None
    return rate, count
