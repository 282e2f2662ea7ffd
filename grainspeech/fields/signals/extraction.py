"""Frames computed from a row's audio on the host, for `Features`."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.buffers import BufferPool
from grainspeech.base.errors import GrainspeechError
from grainspeech.clock.timeline import Timeline
from grainspeech.features.base import FrontEnd
from grainspeech.features.extractor import Extractor
from grainspeech.features.rates import warn_of_wrong_rate
from grainspeech.fields.examples import Examples
from grainspeech.fields.rows import Rows, Timed
from grainspeech.fields.signals.audio import Audio
from grainspeech.fields.signals.audio_format import formats_of
from grainspeech.fields.specs import Spec

Read = tuple[Timed, NDArray[np.int32]]  # padded values and their lengths


class Extraction:
    """Reads audio as an `Audio` field does, and runs a front end or an `Extractor` on it."""

    def __init__(
        self,
        examples: Examples,
        source: FrontEnd | Extractor,
        audio: Audio,
        key: str,
        returns_audio: bool,
        padding: float,
    ) -> None:
        self._source = source
        self._field = audio
        self._key = key
        self._returns_audio = returns_audio
        if isinstance(source, FrontEnd):
            rates = [source.framing.rate]
            if audio.sample_rate not in (None, *rates):
                raise GrainspeechError(f"{source.describe()} is for {rates[0]} Hz, and is given {audio.describe()}.")
        else:
            rates = (
                [audio.sample_rate]
                if audio.sample_rate
                else sorted(formats_of(examples.view, audio.stream, audio.optional).rates)
            )
        if len(rates) > 1 and (returns_audio or audio.report or audio.optional):
            raise GrainspeechError(
                "Features: return_audio, report and optional need one rate, as in audio=Audio(sample_rate=16000)."
            )
        self._audio = {
            rate: dataclasses.replace(audio, sample_rate=rate).bind(examples, returns_audio) for rate in rates
        }
        self._pool = BufferPool()
        self.heard = next(iter(self._audio.values())) if len(self._audio) == 1 else None  # for pages
        fastest = self._audio[max(rates)]
        if fastest.channels > 1 or audio.pad == "repeat" or audio.dtype != "float32":
            raise GrainspeechError(
                "Features are made of float32 mono audio, without pad='repeat': pass audio=Audio(channels=1)."
            )
        heard = fastest.spec
        if isinstance(source, FrontEnd):
            sizes = source.width(heard.max_length)
            filled = source.count(heard.max_length)
            bins = source.framing.bins
        else:
            most = [source.most_frames(bound.spec.max_length, rate) for rate, bound in self._audio.items()]
            sizes = np.max(most, axis=0)
            filled = None
            bins = source.bins
        self.frame_shape, self.checksum, self._has_warned = (bins,), fastest.checksum, False
        placement = heard.placement._replace(
            unit="frame", filled=filled, bounds=self._bounds, steps_in=self._frames_in, is_hidden=True
        )
        self._specs = {key: Spec((None, bins), max_length=sizes, pad_value=padding, placement=placement)}
        self._specs |= fastest.report_specs
        if returns_audio:
            self._specs[audio.name] = dataclasses.replace(heard, placement=heard.placement._replace(content=None))

    def _bounds(self, indices: Any) -> Any:
        source = self._source
        heard = {rate: audio.bounds(indices) for rate, audio in self._audio.items()}
        if isinstance(source, FrontEnd):
            return source.count(*heard.values())
        return np.max([source.most_frames(samples, rate) for rate, samples in heard.items()], axis=0)

    def _frames_in(self, seconds: float) -> int:
        if self._field.seconds or self._field.crop:
            return 0
        rate = max(self._audio)
        samples = math.ceil(seconds * rate - 1e-6)
        if isinstance(self._source, FrontEnd):
            return int(self._source.width(samples))
        return int(self._source.most_frames(samples, rate))

    def specs(self, examples: Examples) -> Mapping[str, Spec]:
        return self._specs

    def load(self, rows: Rows) -> Mapping[str, Any]:
        if len(self._audio) == 1:
            groups = {min(self._audio): np.arange(len(rows))}
        else:
            rates = rows.clock.on(self._field.stream).rates
            groups = {int(rate): np.flatnonzero(rates == rate) for rate in np.unique(rates)}
        width = rows.static_width(self._field.name) if self._returns_audio else None
        heard = {}
        for rate, places in groups.items():
            audio, samples, drawn = self._audio[rate].read(rows if len(groups) == 1 else rows.only(places), width)
            heard[rate] = audio, samples
        if isinstance(self._source, FrontEnd):
            frames, lengths = self._by_front_end(self._source, rows, *heard.values())
        else:
            frames, lengths = self._by_extractor(self._source, rows, groups, heard)
        arrays = {self._key: frames, f"{self._key}_lengths": lengths, **drawn}
        if self._returns_audio:
            ((arrays[self._field.name], arrays[f"{self._field.name}_lengths"]),) = heard.values()
        return arrays

    def _by_front_end(self, source: FrontEnd, rows: Rows, heard: Read) -> Read:
        (audio, timeline), samples = heard
        width = rows.width(self._key, source.width(samples))
        values = self._pool.empty((len(rows), width, source.framing.bins), np.float32)
        values, lengths = source.on_host(audio, samples, rows.seeds(self._key), values, rows.raise_if_cancelled)
        hop = np.full(len(lengths), float(source.framing.hop))
        return Timed(values, lambda: timeline()._replace(hop=hop, lengths=lengths, width=width)), lengths

    def _by_extractor(self, source: Extractor, rows: Rows, groups: dict[int, Any], heard: dict[int, Read]) -> Read:
        """The frames that a user's extractor makes. It is given each example at its own rate."""
        frames = [np.zeros(0)] * len(rows)
        rates = np.zeros(len(rows))
        seconds = np.zeros(len(rows))
        for rate, ((audio, _), samples) in heard.items():
            rates[groups[rate]], seconds[groups[rate]] = rate, samples / rate
            for row, signal, length in zip(groups[rate].tolist(), audio, samples.tolist(), strict=True):
                rows.raise_if_cancelled()
                frames[row] = source.extract(signal[:length].copy(), rate) if length else np.zeros((0, source.bins))
        lengths = np.array(list(map(len, frames)), np.int32)
        hop = source.hop(rates)
        self._has_warned = self._has_warned or warn_of_wrong_rate(
            lengths, rates / hop, seconds, lambda row: f"What {source.describe()} gives"
        )
        width = rows.width(self._key, lengths)
        values = self._pool.empty((len(rows), width, source.bins), np.float32)
        values[:] = self._specs[self._key].pad_value
        for row, extracted in enumerate(frames):
            values[row, : len(extracted)] = extracted

        def timeline() -> Timeline:
            parts = [audio.timeline() for audio, _ in heard.values()]
            return Timeline.gather(rows.clock, parts, list(groups.values()))._replace(
                hop=hop, lengths=lengths, width=width
            )

        return Timed(values, timeline), lengths
