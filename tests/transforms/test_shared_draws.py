"""Two fields that get the same gain, room and speed."""

import warnings

import numpy as np
import pytest

import grainspeech as gs
from grainspeech.transforms import Gain, Impulse, Speed, WhiteNoise
from helpers import RATE, check_guarantees, noise, one_batch, written

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture
def pairs():
    """The noisy recording is twice the clean one, which any shared linear step must keep."""
    signals = [noise(2000 + 100 * i, i) // 2 for i in range(6)]
    return written(({"audio": 2 * one, "clean": one, "sample_rate": RATE} for one in signals), streams=["clean"])


@pytest.fixture
def rooms():
    return written({"audio": noise(50, i), "sample_rate": RATE} for i in range(4))


def both(noisy_steps, clean_steps, key="audio"):
    return [
        gs.Audio(transforms=noisy_steps),
        gs.Audio(name="clean", stream="clean", transforms=clean_steps, draws_key=key),
    ]


def test_noisy_and_clean_audio_keep_their_ratio(pairs, rooms):
    steps = [Speed([0.9, 1, 1.1]), Impulse(rooms, rescale=False, p=0.7), Gain((-20, 0))]
    with warnings.catch_warnings(action="error", category=UserWarning):
        batches = check_guarantees(pairs, gs.Fixed(6), both(steps, steps))
    for batch in batches:
        np.testing.assert_allclose(batch["audio"], 2 * batch["clean"], atol=1e-5)
    assert sorted(batches[0]["audio_lengths"]) != sorted(batches[1]["audio_lengths"])
    apart = one_batch(pairs, *both([Gain()], [Gain()], key=None))
    assert not np.allclose(apart["audio"], 2 * apart["clean"], atol=1e-3)


def test_an_unscaled_room_is_the_convolution(pairs, rooms):
    batch = one_batch(pairs[:1], gs.Audio(transforms=[Gain(-6), Impulse(rooms[:1], rescale=False)]))
    expected = np.convolve(pairs[0]["audio"] * 10 ** (-6 / 20), rooms[0]["audio"])[:2000]
    np.testing.assert_allclose(batch["audio"][0], expected, atol=1e-5)


def test_what_would_not_be_shared_gets_a_warning(pairs, rooms):
    for fields, cause in [
        (both([Gain()], [Gain()], key="noisy"), "no other field's"),
        (both([WhiteNoise(), Gain()], [Gain()]), "different places"),
        (both([Impulse(rooms)], [Impulse(rooms)]), "rescale=False"),
    ]:
        with pytest.warns(UserWarning, match=cause):
            gs.Loader(pairs, gs.Fixed(2), fields)


def test_several_microphones_on_mono_audio_get_a_warning(pairs):
    array = written([{"audio": noise(50, channels=4), "sample_rate": RATE}])
    with pytest.warns(UserWarning, match="4 channels are averaged"):
        gs.Loader(pairs, gs.Fixed(2), [gs.Audio(transforms=[Impulse(array)])])
