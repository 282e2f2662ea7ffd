"""One example as a card: all that runs along time on one axis, a player for each recording, and its tokens."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grainspeech.audio.samples import to_float
from grainspeech.base.errors import GrainspeechError
from grainspeech.clock.pieces import Pieces
from grainspeech.clock.recording import Recording
from grainspeech.clock.stored_turns import BadSupervisionsError
from grainspeech.clock.transcripts import Transcripts
from grainspeech.clock.turns import Turn
from grainspeech.corpus.columns.shown import follows_clock, shown_texts, transcripts_of
from grainspeech.corpus.views.view import View
from grainspeech.features.kaldi import Fbank
from grainspeech.fields.field import Batch
from grainspeech.loading.assembly import Assembly, Request
from grainspeech.loading.batches import Batches
from grainspeech.store.column_tables import values_or_none
from grainspeech.store.stores import Indices
from grainspeech.tools.reports import drawing
from grainspeech.tools.reports.drawing import text

_SECONDS = 30  # of a row that are shown
_MOST_LANES = 12
Span = tuple[float, float, str]


class Lane(NamedTuple):
    caption: str
    seconds: float  # that it covers
    drawn: str
    player: str = ""


def _sound(name: str, signal: NDArray[Any], rate: int, has_spectrogram: bool = True) -> Lane:
    mono = to_float(signal[: _SECONDS * rate]).reshape(-1, *signal.shape[1:] or (1,)).mean(axis=1)
    peak = float(np.abs(mono).max())
    caption = f"{name}, {rate} Hz"
    if len(mono) < len(signal):
        caption += f", the first {_SECONDS} s"
    caption += f", peak {20 * np.log10(peak):.0f} dB" if peak else ", silent"
    drawn = drawing.waveform(mono / (peak or 1))
    if has_spectrogram:
        caption += f"; mels up to {rate / 2000:g} kHz"
        # It is read as if at 16 kHz, so that the picture ends at its own highest frequency.
        padded = np.pad(mono, (0, max(400 - len(mono), 0)))
        drawn += drawing.picture(Fbank()(padded[None], [len(padded)])[0][0], "spectrogram")
    return Lane(caption, len(mono) / rate, drawn, drawing.player(mono, rate))


def _channels(name: str, signal: NDArray[Any], rate: int) -> list[Lane]:
    """A lane for each channel of a recording."""
    if signal.ndim == 1 or signal.shape[1] == 1:
        return [_sound(name, signal, rate)]
    count = signal.shape[1]
    shown = range(min(count, _MOST_LANES))
    return [_sound(f"{name}, channel {number} of {count}", signal[:, number], rate, count == 2) for number in shown]


def _stored_sound(name: str, audio: Pieces) -> list[Lane]:
    if not audio.widths[0] or not audio.lengths[0]:
        return []
    recording = Recording(audio)
    return _channels(name, recording.read(0, _SECONDS * recording.rate + 1), recording.rate)


def _runs(values: NDArray[Any], step: float) -> list[Span]:
    """The stretches of one value. Where all are 0 or 1, only those of 1."""
    edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    is_mask = bool(np.isin(values, (0, 1)).all())
    return [
        (first * step, end * step, "" if is_mask else f"{values[first]:g}")
        for first, end in itertools.pairwise(edges)
        if values[first] or not is_mask
    ]


def _frames(name: str, values: NDArray[Any], step: float) -> Lane:
    values = values[: round(_SECONDS / step)]
    columns = values.reshape(len(values), -1)
    seconds = len(values) * step
    is_labels = values.dtype.kind != "f" or np.isin(values, (0, 1)).all()
    if is_labels and columns.shape[1] <= _MOST_LANES:
        drawn = "".join(drawing.spans(_runs(column, step), seconds) for column in columns.T)
    else:
        drawn = drawing.picture(columns.astype(np.float32), name)
    return Lane(f"{name} {values.shape}", seconds, drawn)


def _shown_turns(view: View, transcripts: Transcripts) -> list[list[Turn]]:
    with contextlib.suppress(BadSupervisionsError):
        if "supervisions" in view.stores.columns:
            return transcripts.turns(with_stored_text=False)
    return [[] for _ in range(len(transcripts))]


def _shown_texts(view: View, indices: Indices, transcripts: Transcripts) -> list[Any]:
    if not follows_clock(view, "text"):
        return values_or_none(view, "text", indices)
    texts = shown_texts(view, "text", transcripts)
    return [f"(its words are not known: {shown.fault})" if shown.fault else shown.text for shown in texts]


def _turns(turns: list[Turn], seconds: float) -> list[Lane]:
    by_speaker: dict[Any, list[Span]] = {}
    for turn in turns:
        if turn.start < seconds:
            by_speaker.setdefault(turn.speaker, []).append((turn.start, turn.end, turn.text or ""))
    lanes = itertools.islice(by_speaker.items(), _MOST_LANES)
    return [Lane(f"turns of {name}" if name else "turns", seconds, drawing.spans(own, seconds)) for name, own in lanes]


def _value(view: View, index: int, name: str) -> Any:
    return view.column(name, np.array([index]))[0].as_py() if name in view.columns else None


def _labels(view: View, index: int) -> str:
    values = {name: _value(view, index, name) for name in ("speaker", "label")}
    return ", ".join(f"{name}: {value}" for name, value in values.items() if value is not None)


def _card(view: View, index: int, said: Any, lanes: list[Lane], notes: list[str]) -> str:
    parts = [f'<h3 dir="auto">{text(view.id_of(index))} <small>{text(_labels(view, index))}</small></h3>']
    if said is not None:
        parts.append(f'<p class="transcript" dir="auto">{text(said)}</p>')
    seconds = max((lane.seconds for lane in lanes), default=0)
    for lane in lanes if seconds else ():
        width = f"{100 * lane.seconds / seconds:.2f}%"
        parts.append(f'<div class="lane" style="width:{width}"><small>{text(lane.caption)}</small>{lane.drawn}</div>')
    parts += [drawing.time_axis(seconds)] if seconds else []
    parts += [f"<label><small>{text(lane.caption)}</small>{lane.player}</label>" for lane in lanes if lane.player]
    return f"<article>{''.join(parts + notes)}</article>"


def stored_card(view: View, index: int) -> str:
    indices = np.array([index])
    audio = view.preview(indices)
    lanes = _stored_sound("audio", audio)
    for name in sorted(set(view.stores.recordings) - {audio.stream}):
        if view.stores.has_array(audio.rows, name).all():
            lanes += _stored_sound(name, audio.on(name))
    transcripts = transcripts_of(view, indices, audio)
    if lanes and _value(view, index, "supervisions") is not None:
        lanes += _turns(_shown_turns(view, transcripts)[0], lanes[0].seconds)
    return _card(view, index, _shown_texts(view, indices, transcripts)[0], lanes, [])


def loaded_cards(batches: Batches, number: int, most: int) -> list[str]:
    """The fields run on the step's own examples and draws. Those of a packed row are shown one by one."""
    step = batches.step(number)
    indices, draws, _, _ = step.batch.examples()[1].at(slice(most))
    request = Request(indices, draws, np.arange(len(indices)), None, step.epoch, lambda: None)
    batch, assembly, is_sound = batches.assemble(request, np.ones(len(indices), bool))
    loaded = _Loaded(batches, batch, assembly)
    rows = assembly.rows
    texts = _shown_texts(rows.view, rows.indices, rows.transcripts())
    sound_rows = np.flatnonzero(is_sound).tolist()
    return [_card(rows.view, int(indices[row]), texts[row], *loaded.row(row)) for row in sound_rows]


class _Loaded:
    def __init__(self, batches: Batches, batch: Batch, assembly: Assembly) -> None:
        self._binding, self._batch, self._assembly = batches.binding, batch, assembly
        self._view = batches.view
        self._specs, rows = batches.binding.specs, assembly.rows
        # Read again, for what the transforms drew and for the audio that features were made of.
        heard = {key: audio for key, bound in self._binding.bound.items() if (audio := getattr(bound, "heard", None))}
        self._heard = {key: (audio, *audio.read(rows, None, report=True)) for key, audio in heard.items()}
        is_moved = any(
            spec.placement.content and (spec.placement.crop or spec.placement.moves) for spec in self._specs.values()
        )
        self._turns = None if is_moved else _shown_turns(rows.view, rows.transcripts())

    def row(self, row: int) -> tuple[list[Lane], list[str]]:
        lanes = list[Lane]()
        notes = []
        for key, names in self._binding.arrays_of.items():
            if key in self._heard:
                audio, (values, _), lengths, drawn = self._heard[key]
                notes += [_fired(audio.field.name, drawn, row)] if drawn else []
                if lengths[row] and audio.field.name not in names:
                    lanes.append(_sound(f"the audio of {key}", values[row, : lengths[row]], audio.sample_rate, False))
            for name in (name for name in names if self._specs[name].axis is not None):
                lanes += self._along_time(name, row)
        notes += [self._partner(name, row) for name in self._view.partners if f"{name}_index" in self._batch]
        seconds = max((lane.seconds for lane in lanes), default=0)
        lanes += _turns(self._turns[row], seconds) if self._turns else []
        for key, bound in self._binding.bound.items():
            if hasattr(bound, "decode") and (parts := self._decoded(key, row)):
                notes.append(_tokens(key, parts))
                times = re.findall(r"<\|([0-9.]+)\|>([^<]+)<\|([0-9.]+)\|>", "".join(part for part, _ in parts))
                spans = [(float(start), float(end), said) for start, said, end in times]
                lanes += [Lane("timestamps", seconds, drawing.spans(spans, seconds))] if spans and seconds else []
        return lanes, notes

    def _partner(self, name: str, row: int) -> str:
        partners = self._assembly.rows.partner_list(name)
        view = partners.view
        index = int(partners.indices[row])
        return f"<p><small>{text(name)}: {text(view.id_of(index))}; {text(_labels(view, index))}</small></p>"

    def _extent(self, name: str, row: int) -> tuple[int, int, float, bool] | None:
        """The steps of padding before it, its steps, the seconds of one, and whether they are samples."""
        spec = self._specs[name]
        if spec.like and not spec.placement.runs_along_time:
            if not (extent := self._extent(spec.like, row)):
                return None
            lead, length, step, is_samples = extent
            own = int(spec.resize(length)) if spec.resize else length * spec.times
            return lead * spec.times, own, step * length / max(own, 1), is_samples and own == length
        # Codes with a prompt, and mixtures of whole utterances, go at a rate but on no example's clock.
        maker = self._binding.maker_of(name)
        rate = getattr(maker, "steps_per_second", None) or getattr(maker, "sample_rate", None)
        if (
            rate
            and not spec.placement.runs_along_time
            and not spec.placement.unplaced
            and f"{name}_lengths" in self._batch
        ):
            return 0, int(self._batch[f"{name}_lengths"][row]), 1 / rate, hasattr(maker, "sample_rate")
        if spec.placement.unplaced or not (spec.placement.runs_along_time or spec.frame_rate):
            return None
        timeline = self._assembly.timeline(name)
        hop = 1 if timeline.hop is None else timeline.hop[row]
        return int(timeline.leads[row]), int(timeline.lengths[row]), hop / timeline.rate[row], timeline.hop is None

    def _along_time(self, name: str, row: int) -> Iterator[Lane]:
        spec = self._specs[name]
        if not (extent := self._extent(name, row)) or extent[1] <= 0:
            return
        lead, length, step, is_samples = extent
        values = np.moveaxis(self._batch[name][row], spec.axis or 0, 0)[lead : lead + length]
        is_sound = is_samples and (spec.placement.runs_along_time or (values.dtype.kind == "f" and values.min() < 0))
        if not is_sound:
            yield _frames(name, values, step)
        elif spec.axis and not spec.placement.runs_along_time:  # several recordings, as the sources of a mixture
            for number, signal in enumerate(values.reshape(len(values), -1).T):
                yield _sound(f"{name}[{number}]", signal, round(1 / step), False)
        else:
            yield from _channels(name, values, round(1 / step))

    def _decoded(self, key: str, row: int) -> list[tuple[str, bool]]:
        """Stretches of text, each with whether the loss counts it."""
        names, batch = self._binding.arrays_of[key], self._batch
        name = next((name for name in names if f"{name}_lengths" in names), None)
        if name is None or not (length := batch[f"{name}_lengths"][row]):
            return []
        is_left_padded = getattr(self._binding.fields[key], "pad_side", "") == "left"
        ids = batch[name][row, -length:] if is_left_padded else batch[name][row, :length]
        counted = batch["labels"][row, :length] >= 0 if "labels" in names else np.ones(length, bool)
        if "decoder_input_ids" in names:  # the labels are one step ahead
            ids = np.append(batch["decoder_input_ids"][row, :length], ids[-1])
            counted = np.append(False, counted)
        runs = itertools.groupby(zip(ids.tolist(), counted.tolist(), strict=True), key=lambda pair: pair[1])
        return [(self._decode(key, [number for number, _ in run]), is_counted) for is_counted, run in runs]

    def _decode(self, key: str, ids: list[int]) -> str:
        try:
            return self._binding.bound[key].decode(ids)  # type: ignore[attr-defined]
        except GrainspeechError:  # a tokenizer that is a function
            return " ".join(map(str, ids))


def _tokens(name: str, parts: list[tuple[str, bool]]) -> str:
    def shortened(said: str) -> str:
        return re.sub(r"(<[^<>]{1,30}>)\1{3,}", lambda run: f"{run[1]} x {len(run[0]) // len(run[1])} ", said)

    spans = (
        f'<span class="{"counted" if counts else "ignored"}">{text(shortened(said))}</span>' for said, counts in parts
    )
    return f'<small>{text(name)}, decoded</small><p class="tokens" dir="auto">{"".join(spans)}</p>'


def _fired(name: str, drawn: Batch, row: int) -> str:
    """A transform's flag is followed by its values, whose names start with its own."""
    fired: list[str] = []
    flag = ""
    for key, values in drawn.items():
        if values.dtype == bool:
            flag = key
            if values[row] and "_one_of" not in key:
                fired.append(key.removeprefix(f"{name}_"))
        elif flag and drawn[flag][row] and "_one_of" not in flag and key.startswith(flag):
            fired[-1] += f" {key.removeprefix(f'{flag}_')}={values[row]:.4g}"
    return f'<p class="fired">Applied to {text(name)}: {text(", ".join(fired) or "nothing")}</p>'
