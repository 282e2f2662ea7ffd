"""Charts and media as HTML that needs no other file. Every text goes through `text`."""

import base64
import html
import io
import math
import struct
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from grainspeech.audio.samples import to_int16

_WIDTH = 560
_HEIGHT = 220
_LEFT = 56
_BOTTOM = 36
_TOP = 12
_COLUMNS, _MOST_BINS = 800, 128  # of a waveform or a spectrogram
_COLOURS = np.array([[8, 10, 40], [70, 20, 110], [190, 60, 90], [250, 150, 30], [252, 250, 190]])


def text(value: object) -> str:
    return html.escape(str(value)).replace("\0", "\ufffd")


def _embedded(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _figure(title: str, content: str) -> str:
    return f"<figure><figcaption>{text(title)}</figcaption>{content}</figure>"


def round_ticks(low: float, high: float) -> list[float]:
    """Up to seven, at multiples of 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10((high - low) / 6))
    step = next(power * size for size in (1, 2, 5, 10) if (high - low) / (power * size) <= 6)
    return [number * step for number in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]


def time_axis(seconds: float) -> str:
    ticks = (at for at in round_ticks(0, seconds) if at < 0.95 * seconds)  # the last label needs room
    marks = (f'<span style="left:{100 * at / seconds:.2f}%">{at:g} s</span>' for at in ticks)
    return f'<div class="axis">{"".join(marks)}</div>'


def spans(stretches: Sequence[tuple[float, float, str]], seconds: float) -> str:
    """Each start, end and label, on a strip of `seconds`."""
    parts = []
    for start, end, label in stretches:
        left = 100 * max(start, 0) / seconds
        right = 100 * min(end, seconds) / seconds
        if right > 0 and left < 100:
            place = f"left:{left:.2f}%;width:{right - left:.2f}%"
            parts.append(f'<div style="{place}" title="{text(label)}">{text(label)}</div>')
    return f'<div class="spans">{"".join(parts)}</div>'


def bars(
    title: str, unit: str, edges: NDArray[Any], heights: NDArray[Any], top_label: str, marks: Sequence[float] = ()
) -> str:
    """Bars between `edges`, with a line at each of `marks`."""
    floor = _HEIGHT - _BOTTOM
    span = float(edges[-1] - edges[0]) or 1

    def across(value: float) -> float:
        return _LEFT + (value - edges[0]) / span * (_WIDTH - _LEFT - 20)

    parts = [f'<text x="{_LEFT - 6}" y="{_TOP + 8}" text-anchor="end">{text(top_label)}</text>']
    for left, right, height in zip(edges, edges[1:], heights / (heights.max() or 1) * (floor - _TOP), strict=False):
        width = max(across(right) - across(left) - 1, 1)
        parts.append(
            f'<rect x="{across(left):.1f}" y="{floor - height:.1f}" width="{width:.1f}" height="{height:.1f}"/>'
        )
    parts += [
        f'<line class="edge" x1="{across(at):.1f}" x2="{across(at):.1f}" y1="{_TOP}" y2="{floor}"/>' for at in marks
    ]
    parts += [
        f'<text x="{across(at):.1f}" y="{floor + 14}" text-anchor="middle">{at:g}</text>'
        for at in round_ticks(edges[0], edges[0] + span)
    ]
    parts.append(f'<text x="{_WIDTH / 2}" y="{_HEIGHT - 4}" text-anchor="middle">{text(unit)}</text>')
    return _figure(title, f'<svg role="img" viewBox="0 0 {_WIDTH} {_HEIGHT}">{"".join(parts)}</svg>')


def shares(title: str, rows: Sequence[tuple[object, float, str]]) -> str:
    """A bar for each name, of its size and with its label."""
    most = max(size for _, size, _ in rows) or 1
    cells = "".join(
        f'<tr><th dir="auto">{text(name)}</th>'
        f'<td><div style="width:{100 * size / most:.1f}%"></div></td><td>{text(label)}</td></tr>'
        for name, size, label in rows
    )
    return _figure(title, f"<table>{cells}</table>")


def waveform(signal: NDArray[np.float32]) -> str:
    """Full scale fills the height."""
    starts = np.linspace(0, len(signal), min(_COLUMNS, len(signal)), endpoint=False, dtype=np.int64)
    tops, bottoms = (30 - 30 * np.clip(reduce.reduceat(signal, starts), -1, 1) for reduce in (np.maximum, np.minimum))
    points = [*enumerate(tops - 0.3), *reversed(list(enumerate(bottoms + 0.3)))]
    shape = f'<polygon points="{" ".join(f"{x},{y:.1f}" for x, y in points)}"/>'
    frame = f'viewBox="0 0 {max(len(starts) - 1, 1)} 60" preserveAspectRatio="none"'
    return f'<svg class="wave" role="img" aria-label="waveform" {frame}>{shape}</svg>'


def picture(frames: NDArray[Any], name: str) -> str:
    """(frames, bins) as a PNG, with the first bin at the bottom."""
    values = np.nan_to_num(frames[:: -(-len(frames) // _COLUMNS), :: -(-frames.shape[1] // _MOST_BINS)].T[::-1])
    low = np.percentile(values, 2)
    high = values.max()
    pixels = (np.clip((values - low) / (high - low or 1), 0, 1) * 255).astype(np.uint8)
    palette = np.stack(
        [np.interp(np.arange(256), np.linspace(0, 255, len(_COLOURS)), channel) for channel in _COLOURS.T], axis=1
    )
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", *pixels.shape[::-1], 8, 3, 0, 0, 0),
        b"PLTE" + palette.astype(np.uint8).tobytes(),
        b"IDAT" + zlib.compress(np.pad(pixels, ((0, 0), (1, 0))).tobytes()),
        b"IEND",
    )
    file = b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    return f'<img alt="{text(name)}" src="{_embedded("image/png", bytes.fromhex("89504e470d0a1a0a") + file)}">'


def player(signal: NDArray[np.float32], rate: int) -> str:
    file = io.BytesIO()
    soundfile.write(file, to_int16(signal), rate, format="WAV")
    return f'<audio controls src="{_embedded("audio/wav", file.getvalue())}"></audio>'
