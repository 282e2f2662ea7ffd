"""A checkpoint knows a user's function by what is bound to it, and a sampler by all of its fields."""

import dataclasses
import functools

import lhotse
import numpy as np
import pytest

import grainspeech as gs
from grainspeech.features import Extractor
from grainspeech.samplers import Sampler
from grainspeech.transforms import Custom
from helpers import RATE, refused


def scale(audio, sample_rate, generator, k=1.0):
    return audio * k


def scaling(k):
    return lambda audio, sample_rate, generator: audio * k


class Scaler:
    def __init__(self, k, device="cpu"):
        self._k, self.device, self.calls = k, device, 0

    def __call__(self, audio, sample_rate, generator):
        self.calls += 1
        return audio * self._k


def custom(function):
    return gs.Audio(transforms=[Custom(function)])


def lhotse_fbank(k):
    extractor = lhotse.Fbank(lhotse.FbankConfig(sampling_rate=RATE, low_freq=20.0 * k))
    return gs.Features(Extractor(extractor.extract, 0.01, 80))


def state_of(corpus, batching, *fields):
    batches = iter(gs.Loader(corpus, batching, fields, threads=0))
    next(batches)
    return batches.get_state()


def resume(state, corpus, batching, *fields):
    iter(gs.Loader(corpus, batching, fields)).set_state(state)


@pytest.mark.parametrize(
    "make",
    [
        lambda k: custom(functools.partial(scale, k=k)),
        lambda k: custom(functools.partial(scale, k=np.array([k], np.float32))),
        lambda k: custom(scaling(k)),
        lambda k: custom(Scaler(k)),
        lhotse_fbank,
    ],
    ids=["partial", "array", "closure", "object", "method"],
)
def test_a_function_bound_to_other_arguments_is_refused(corpus, make):
    state = state_of(corpus, gs.Fixed(2), make(1))
    resume(state, corpus, gs.Fixed(2), make(1))
    with refused("what a function is bound to"):
        resume(state, corpus, gs.Fixed(2), make(2))


def test_a_counter_and_a_device_are_no_arguments(corpus):
    used = Scaler(2, "cuda:0")
    state = state_of(corpus, gs.Fixed(2), custom(used))
    assert used.calls
    resume(state, corpus, gs.Fixed(2), custom(used))
    resume(state, corpus, gs.Fixed(2), custom(Scaler(2, "cuda:1")))


@dataclasses.dataclass(frozen=True)
class ByScore(Sampler):
    scores: np.ndarray

    def batches(self, lengths, epoch, seed, shuffle):
        return np.argsort(self.scores[: len(lengths)]).reshape(-1, 4)


def test_a_sampler_may_have_an_array_and_all_of_it_counts(corpus):
    scores = -np.arange(5000.0)
    assert gs.Loader(corpus, ByScore(scores)).batches[0]["index"].tolist() == [59, 58, 57, 56]
    state = state_of(corpus, ByScore(scores), gs.Audio())
    resume(state, corpus, ByScore(scores.copy()), gs.Audio())
    scores[2500] = 1
    with refused("batching was"):
        resume(state, corpus, ByScore(scores), gs.Audio())
