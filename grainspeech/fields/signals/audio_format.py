"""The sample rate and channel count that an `Audio` field gives, or why it cannot give one."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from grainspeech.audio.samples import count_channels
from grainspeech.base.errors import BadEntryError, GrainspeechError, suggest
from grainspeech.corpus.views.view import View
from grainspeech.store.layout import AUDIO, RAW_TYPES, Encoding

Witnesses = dict[int, Callable[[], str]]  # each value that occurs, and how to get the id of an example that has it


class Formats(NamedTuple):
    """The sample rates and channel counts that one recording of a view's examples has."""

    rates: Witnesses
    channels: Witnesses
    is_off_clock: bool = False  # whether some recording is not as long as its example


def _example_with(view: View, column: str, value: int) -> str:
    first = int((view.order.lengths[column] == value).argmax())
    return view.id_of(int(view.order.at_ranks(view.order.lengths["count"][:first].sum(keepdims=True))[0]))


def _stored_id(view: View, row: int) -> str:
    return view.stores.column("id", np.array([row]))[0].as_py()


def formats_of(view: View, stream: str = AUDIO, is_optional: bool = False) -> Formats:
    formats = (
        _main_formats(view.recordings, is_optional) if stream == AUDIO else _second_formats(view, stream, is_optional)
    )
    if not formats.rates:
        raise GrainspeechError(f"No example of {view} has the recording {stream!r}. Leave its field out.")
    return formats


def _main_formats(view: View, is_optional: bool) -> Formats:
    classes = view.order.lengths[view.order.lengths["channels"] > 0] if is_optional else view.order.lengths
    rates, channels = (
        {value: functools.partial(_example_with, view, column, value) for value in np.unique(classes[column]).tolist()}
        for column in ("rate", "channels")
    )
    if 0 in channels:
        raise GrainspeechError(
            f"Example {channels[0]()!r} of {view} has no audio. Leave the Audio field out, give it optional=True, "
            'or use filter(where="channels > 0").'
        )
    return Formats(rates, channels)  # type: ignore[arg-type]


def _second_formats(view: View, stream: str, is_optional: bool) -> Formats:
    """A float array of samples will do too, which is how release 0.1.0 stored a second recording."""
    stores = view.stores
    rates = Witnesses()
    channels = Witnesses()
    is_off_clock = False
    if stream not in stores.arrays:
        hint = " For a column of paths, convert again with --stream." if stream in view.columns else ""
        known = suggest(stream, [*sorted(stores.recordings), *view.partners])
        raise GrainspeechError(f"{view} has no recording or partner {stream!r}. {known}{hint}")
    can_be_absent = is_optional and not view.time.joins
    for rows, _ in view.stored_uses():
        spans = stores.spans(rows, stream)
        audio = stores.spans(rows)
        if (is_absent := spans["encoding"] == Encoding.ABSENT).any() and not can_be_absent:
            raise GrainspeechError(
                f"Example {_stored_id(view, rows[is_absent][0])!r} of {view} has no recording {stream!r}. "
                f"Use filter(arrays=[{stream!r}]), or on a view that is not joined, Audio(optional=True)."
            )
        rows, spans, audio = rows[~is_absent], spans[~is_absent], audio[~is_absent]
        is_float = all(RAW_TYPES.get(code, np.dtype("i")).kind == "f" for code in np.unique(spans["encoding"]).tolist())
        is_samples = (
            is_float and len(stores.frame_shape(stream)) < 2 and spans["rate"].all() and not (spans["rate"] % 1).any()
        )
        if stream not in stores.recordings and not is_samples:
            raise GrainspeechError(f"{stream!r} of {view} is not audio with a sample rate. Load it with gs.Array.")
        for seen, values in ((rates, spans["rate"].astype(int)), (channels, spans["width"])):
            for value, first in zip(*np.unique(values, return_index=True), strict=True):
                seen.setdefault(int(value), functools.partial(_stored_id, view, rows[first]))
        is_off_clock |= bool((np.abs(spans["frames"] / spans["rate"] - audio["frames"] / audio["rate"]) > 0.05).any())
    if view.time.joins and len(rates) * len(channels) > 1:
        raise GrainspeechError(f"The recording {stream!r} of {view} mixes rates or channels, so it cannot be joined.")
    return Formats(rates, channels, is_off_clock)


def _only_value(view: View, values: Witnesses, what: str, option: str) -> int:
    if len(values) > 1:
        listed = ", ".join(f"{value} (as in {values[value]()!r})" for value in sorted(values)[:5])
        raise GrainspeechError(f"{view} mixes {what}: {listed}. Choose one, as in Audio({option}).")
    return next(iter(values))


def output_format(
    view: View, formats: Formats, rate: int | None, channels: int | tuple[int, ...] | None
) -> tuple[int, int]:
    rate = rate or _only_value(view, formats.rates, "sample rates", "sample_rate=16000")
    if channels is None:
        return rate, _only_value(view, formats.channels, "channel counts", "channels=1")
    for have, example in formats.channels.items():
        try:
            count = count_channels(have, channels)
        except BadEntryError as error:
            raise GrainspeechError(f"Audio(channels={channels}), example {example()!r}: {error}.") from None
    return rate, count
