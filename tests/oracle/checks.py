"""Holds one row against the sources. Its audio says which instants it shows, and the rest must agree."""

import functools
from typing import NamedTuple

import numpy as np

from oracle import model
from oracle.sources import ALL, ALPHABET, FRAME_RATE, RATE, SPEAKERS


class Shown(NamedTuple):
    """For each step of a row, its source (-1 for none) and the instant there that its middle shows."""

    sources: np.ndarray
    seconds: np.ndarray
    rate: float

    def at_rate(self, rate, steps):
        middles = np.minimum(((np.arange(steps) + 0.5) * self.rate / rate).astype(int), len(self.sources) - 1)
        return Shown(self.sources[middles], self.seconds[middles], rate)


def valid_rows(batch, like=()):
    """Each valid example as a dict of its own arrays. Packed rows are taken apart, and their ids checked.

    `like` maps an array that has no lengths of its own to the one that it lines up with.
    """
    if batch["valid"].ndim == 1:
        return [{key: values[row] for key, values in batch.items()} for row in np.flatnonzero(batch["valid"])]
    joined = [key.removesuffix("_segment_ids") for key in batch if key.endswith("_segment_ids")]
    along_time = {*like, *(f"{name}{suffix}" for name in joined for suffix in ("", "_segment_ids", "_positions"))}
    rows = []
    for row, segment in np.argwhere(batch["valid"]):
        rows.append({key: values[row, segment] for key, values in batch.items() if key not in along_time})
        for name in joined:
            start, length = rows[-1][f"{name}_starts"], rows[-1][f"{name}_lengths"]
            steps = np.flatnonzero(batch[f"{name}_segment_ids"][row] == segment + 1)
            assert steps.tolist() == list(range(start, start + length))
            assert batch[f"{name}_positions"][row, steps].tolist() == list(range(length))
            rows[-1] |= {key: batch[key][row, steps] for key in [name, *(key for key in like if like[key] == name)]}
    for key in like:
        assert not batch[key][batch[f"{like[key]}_segment_ids"] == 0].any()
    return rows


def unpadded(row, name, padding=0):
    length = row[f"{name}_lengths"]
    assert length <= len(row[name])
    np.testing.assert_allclose(row[name][length:], padding, rtol=1e-6)
    return row[name][:length]


@functools.cache
def _played(number, speed):
    """A source is a ramp, so at any speed it is a steeper one."""
    return ALL[number].first_value + speed * np.arange(round(ALL[number].length / speed))


def _whole(example):
    """The samples of an example, and what they show."""
    samples, sources, seconds = [], [], []
    for source, start, stop, speed in example.pieces:
        places, played = np.arange(start, stop), _played(source.number, speed)
        is_inside = (places >= 0) & (places < round(source.length / speed))
        samples.append(np.where(is_inside, played[np.clip(places, 0, len(played) - 1)], 0))
        sources.append(np.where(is_inside, source.number, -1))
        seconds.append((places + 0.5) * speed / RATE)
    return np.concatenate(samples), Shown(np.concatenate(sources), np.concatenate(seconds), RATE)


def whole(example):
    return _whole(example)[1]


def audio(samples, example, crop=None, slack=0):
    """With `crop`, it may be any part of that many seconds. With `slack`, its ends may be off by so many samples."""
    heard = samples * 32768.0
    assert abs(len(heard) - min(example.shown_length, round(crop * RATE) if crop else np.inf)) <= slack
    expected, shown = _whole(model.part(example, -slack, example.length + slack))
    parts = np.lib.stride_tricks.sliding_window_view(expected, len(heard))
    start = int(np.minimum(np.abs(parts - heard), 50).sum(axis=1).argmin())
    if slack and len(example.pieces) > 1:  # each piece may have moved. Values rise by one with each sample
        assert np.median(np.abs(heard - parts[start])) <= slack
    elif example.is_played:  # the resampler rings where a piece ends, and rounds where it starts
        assert np.quantile(np.abs(heard - parts[start]), 0.8) < 1.5
    else:
        np.testing.assert_allclose(heard, parts[start], atol=0.01)
    return Shown(shown.sources[start:][: len(heard)], shown.seconds[start:][: len(heard)], RATE)


def decoded(samples):
    """What samples show by their values alone, if they were not resampled."""
    values = np.rint(samples * 32768.0).astype(int)
    firsts = np.array([source.first_value for source in ALL])
    sources = np.searchsorted(firsts, values, side="right") - 1
    return Shown(sources, (values - firsts[sources] + 0.5) / RATE, RATE)


def slack_of(example):
    """In frames. Off the grid the nearest frame is taken, and at another speed the nearest again."""
    return 0 if example.is_on_grid else 1.1 if example.is_played else 0.5


def _near_a_seam(shown):
    is_seam = (np.diff(shown.sources) != 0) | (np.abs(np.diff(shown.seconds) * shown.rate - 1) > 0.5)
    return np.append(is_seam, False) | np.append(False, is_seam)


def frames(values, shown, rate=FRAME_RATE, slack=1.0):
    """Each frame's middle is within `slack` frames of the instant that the row shows there."""
    assert abs(len(values) - len(shown.sources) * rate / shown.rate) <= slack
    expected = shown.at_rate(rate, len(values))
    is_checked = (expected.sources >= 0) & ~_near_a_seam(expected)
    sources, places = np.divmod(np.asarray(values)[is_checked], 1000)
    np.testing.assert_array_equal(sources, expected.sources[is_checked])
    np.testing.assert_array_less(np.abs(places + 0.5 - expected.seconds[is_checked] * rate), slack + 0.2)


def cropped_frames(values, example, seconds):
    """Some part of the example's frames. Gives what they show."""
    shown, size = whole(example), round(seconds * FRAME_RATE)
    shown = shown.at_rate(FRAME_RATE, round(len(shown.sources) * FRAME_RATE / RATE))
    assert abs(len(values) - min(size, len(shown.sources))) <= (len(shown.sources) <= size)
    expected = np.where(shown.sources < 0, np.nan, shown.sources * 1000 + shown.seconds * FRAME_RATE - 0.5)
    parts = np.lib.stride_tricks.sliding_window_view(expected, min(len(values), len(expected)))
    misses = np.nan_to_num(np.abs(parts - values[: parts.shape[1]]), nan=0.3)
    start = int(np.minimum(misses, 3).sum(axis=1).argmin())
    part = Shown(shown.sources[start:][: len(values)], shown.seconds[start:][: len(values)], FRAME_RATE)
    frames(values, part)
    return part


def _covered(marked, shown, rate, spans_of):
    """Steps must be marked well inside a span, and unmarked well outside all."""
    expected, margin = shown.at_rate(rate, len(marked)), 2 / rate
    is_inside, is_near = np.zeros((2, len(marked)), bool)
    for number in set(expected.sources.tolist()) - {-1}:
        for start, end in spans_of(ALL[number]):
            depth = np.where(
                expected.sources == number, np.minimum(expected.seconds - start, end - expected.seconds), -1
            )
            is_inside |= depth > margin
            is_near |= depth > -margin
    is_seam = _near_a_seam(expected)
    assert (marked[is_inside & ~is_seam] == 1).all() and (marked[~is_near & ~is_seam] == 0).all()


def mask(values, steps, shown, rate, words=False):
    assert not values[steps:].any()
    items = (lambda source: source.words) if words else (lambda source: source.turns)
    _covered(values[:steps], shown, rate, lambda source: [(item.start, item.end) for item in items(source)])


def intervals(row, unit, steps, shown, rate):
    marked, used = np.zeros(steps), row["supervision_valid"]
    for start, count in zip(row[f"start_{unit}"][used], row[f"num_{unit}s"][used], strict=True):
        assert 0 <= start <= start + count <= steps
        marked[start : start + count] = 1
    mask(marked, steps, shown, rate)


def labels(row, example):
    (team,) = {source.speaker for source in example.sources}
    assert SPEAKERS[row["team"]] == team
    assert abs(row["duration"] - max(one.shown_length for one in (example, example.second) if one) / RATE) < 1e-6


def tokens(ids, shown, speed=1):
    """The words whose middles the row shows, in that order."""
    heard = []
    for number in set(shown.sources.tolist()) - {-1}:
        for word in ALL[number].words:
            distances = np.where(shown.sources == number, np.abs(shown.seconds - (word.start + word.end) / 2), 1)
            if distances.min() <= 0.5 * speed / RATE + 1e-9:
                heard.append((distances.argmin(), word.text))
    assert "".join(ALPHABET[number] for number in ids) == " ".join(text for _, text in sorted(heard))
