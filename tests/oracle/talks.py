"""Two-channel talks in which each word is a level of its own, so that the samples say which words are heard.

Speakers on one channel take turns, and those on different channels overlap. Half of the talks are in Chinese
characters. Nothing here imports the product.
"""

import itertools
from typing import NamedTuple

import numpy as np

RATE = 1000
STEP = 256  # from one word's level to the next, in 16-bit units. Resampling stays well within half of it
SPEAKERS = [["ann", "bo"], ["cy", "di"]]  # of each channel
WORD_SAMPLES, PAUSE_SAMPLES = 60, 30
BLURRED_SAMPLES = 5  # at each end of a word, whose level does not tell it


class Word(NamedTuple):
    number: int  # from 1
    channel: int
    speaker: str
    turn: int
    start: int  # sample
    is_chinese: bool

    @property
    def spelling(self):
        return chr(0x4E00 + self.number) if self.is_chinese else f"w{self.number}"

    @property
    def corrected(self):
        """What the tests that relabel call it."""
        if self.number % 5:
            return self.spelling
        return chr(0x5E00 + self.number) if self.is_chinese else f"x{self.number}"


class Talk(NamedTuple):
    id: str
    length: int
    words: list[Word]

    def turns(self):
        numbers = dict.fromkeys(word.turn for word in self.words)
        return sorted(
            ([word for word in self.words if word.turn == n] for n in numbers), key=lambda turn: turn[0].start
        )

    def samples(self):
        samples = np.zeros((self.length, 2), np.int16)
        for word in self.words:
            samples[word.start : word.start + WORD_SAMPLES, word.channel] = word.number * STEP
        return samples

    def text(self, spell=lambda word: word.spelling):
        return spaced([spell(word) for turn in self.turns() for word in turn])

    def supervisions(self):
        """As loose dicts, with only the keys that they need."""
        return [
            {
                "start": turn[0].start / RATE,
                "duration": (turn[-1].start + WORD_SAMPLES - turn[0].start) / RATE,
                "channel": turn[0].channel,
                "speaker": turn[0].speaker,
                "text": spaced([word.spelling for word in turn]),
                "alignment": {
                    "word": [
                        {"symbol": word.spelling, "start": word.start / RATE, "duration": WORD_SAMPLES / RATE}
                        for word in turn
                    ]
                },
            }
            for turn in self.turns()
        ]


def is_chinese(spelling):
    return not spelling.isascii()


def spaced(spellings):
    text = ""
    for spelling in spellings:
        text += spelling if not text or (is_chinese(text[-1]) and is_chinese(spelling)) else f" {spelling}"
    return text


def _make(count):
    rng, talks, number, turn = np.random.default_rng(1), [], 1, 0
    for place in range(count):
        words = []
        for channel in (0, 1):
            start = int(rng.integers(10, 150))
            for speaker in rng.choice(SPEAKERS[channel], 3).tolist():
                for _ in range(rng.integers(2, 5)):
                    words.append(Word(number, channel, speaker, turn, start, place % 2 == 1))
                    number, start = number + 1, start + WORD_SAMPLES + PAUSE_SAMPLES
                turn, start = turn + 1, start + int(rng.integers(60, 400))
        talks.append(Talk(f"talk{place}", max(word.start for word in words) + int(rng.integers(100, 300)), words))
    return talks


TALKS = _make(6)
WORDS = {word.number: word for talk in TALKS for word in talk.words}
assert max(WORDS) * STEP < 2**15


class Heard(NamedTuple):
    word: Word
    first: int  # sample of the row
    stop: int


def listen(samples):
    """The words that a row of (samples, channels) holds some of. A few samples of one may go unnoticed."""
    heard = []
    for channel in samples.T * 32768 / STEP:
        # Resampling rings at a word's ends, at nearly half the sample rate. This takes that out.
        levels = np.rint(np.convolve(channel, [1 / 16, 1 / 4, 3 / 8, 1 / 4, 1 / 16], "full")[2:-2]).astype(int)
        edges = [0, *(np.flatnonzero(np.diff(levels)) + 1).tolist(), len(levels)]
        for first, stop in itertools.pairwise(edges):
            if levels[first] in WORDS and stop - first >= 5:
                word = WORDS[levels[first]]
                is_near = np.abs(channel - word.number) < 0.25 * word.number
                for _ in range(BLURRED_SAMPLES):
                    first -= first > 0 and is_near[first - 1]
                    stop += stop < len(levels) and is_near[stop]
                heard.append(Heard(word, first, stop))
    return heard
