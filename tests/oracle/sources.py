"""Recordings in which every sample, frame, label and word says which example and instant it came from.

Nothing here, in `model.py` or in `checks.py` imports the product.
"""

from typing import NamedTuple

import numpy as np

RATE = 1000
FRAME_RATE, PITCH_RATE = 50, 200
SPEAKERS = ["ann", "bo", "cy"]
ALPHABET = "_ 0123456789ew"


class Word(NamedTuple):
    text: str
    start: float
    end: float


class Turn(NamedTuple):
    speaker: str
    start: float
    end: float
    words: list[Word]


class Source(NamedTuple):
    number: int
    first_value: int  # no two samples of any sources are equal
    length: int
    turns: list[Turn]

    @property
    def id(self):
        return f"e{self.number}"

    @property
    def speaker(self):
        return SPEAKERS[self.number // 3 % 3]

    @property
    def words(self):
        return [word for turn in self.turns for word in turn.words]

    @property
    def samples(self):
        return (self.first_value + np.arange(self.length)).astype(np.int16)

    def frames(self, rate):
        return self.number * 1000 + np.arange(round(self.length * rate / RATE))

    def as_example(self, with_text):
        frames = self.frames(FRAME_RATE)
        example = {
            "id": self.id,
            "audio": self.samples,
            "sample_rate": RATE,
            "number": self.number,
            "speaker": self.speaker,
            "team": self.speaker,  # which, unlike the speaker, no supervision has
            "clean": -self.samples,
            "codes": frames.astype(np.int16),
            "marks": frames.tolist(),
            "supervisions": [self._supervision(place, turn) for place, turn in enumerate(self.turns)],
            "feats": np.stack([frames, -frames], axis=1).astype(np.float32),
            "pitch": self.frames(PITCH_RATE).astype(np.float32),
        }
        return example | ({"text": " ".join(word.text for word in self.words)} if with_text else {})

    def _supervision(self, place, turn):
        words = [{"symbol": word.text, "start": word.start, "duration": word.end - word.start} for word in turn.words]
        return {
            "id": f"{self.id}t{place}",
            "start": turn.start,
            "duration": round(turn.end - turn.start, 6),
            "speaker": turn.speaker,
            "text": " ".join(word.text for word in turn.words),
            "alignment": {"word": words},
        }


def _turns(number, seconds, rng):
    turns, start, count = [], int(rng.integers(2, 8)) / 100, 0
    while (end := round(start + int(rng.integers(12, 25)) / 100, 2)) <= seconds:
        edges = start, round((start + end) / 2 - 0.0137, 4), end
        words = [Word(f"e{number}w{count + i}", edges[i] + 0.0021, edges[i + 1] - 0.0032) for i in range(2)]
        turns.append(Turn("pq"[len(turns) % 2], start, end, words))
        start, count = round(end + int(rng.integers(3, 12)) / 100, 2), count + 2
    return turns


def _make(count):
    rng, sources, value = np.random.default_rng(0), [], 1
    for number in range(count):
        length = int(rng.integers(17, 60)) * (RATE // FRAME_RATE)
        sources.append(Source(number, value, length, _turns(number, length / RATE, rng)))
        value += length
    return sources


ALL = _make(23)
# The last two have no text, and differ in size.
FOLDERS = {"a": ALL[:10], "b": ALL[10:18], "x": ALL[18:20], "y": ALL[20:]}
WITH_TEXT = ("a", "b")
FRAME_RATES = {"feats": FRAME_RATE, "codes": FRAME_RATE, "pitch": PITCH_RATE}
