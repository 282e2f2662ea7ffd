"""Fields that look related are related, or the loader says that they are not."""

import warnings

import numpy as np
import pytest

import grainspeech as gs
from grainspeech import transforms as tf
from grainspeech.features import Extractor, Fbank, Mfcc, WhisperLogMel
from helpers import RATE, noise, one_batch, written

FBANK = Fbank(sampling_rate=RATE)
AUGMENTED = gs.Audio(crop=1, transforms=[tf.Gain()])
FRAME_LABELS = gs.Label("marks", kind="class_sequence")


@pytest.fixture
def timed(here):
    def example(number):
        audio = noise(3 * RATE, number)
        arrays = {"mel": np.ones((150, 2), "f"), "clean": audio / np.float32(32768), "short": np.ones(23_200, "f")}
        return {"audio": audio, "sample_rate": RATE, "text": "a b", "marks": [0, 1] * 75, **arrays}

    return written(map(example, range(4)), frame_rates={"mel": 50, "clean": RATE, "short": RATE})


@pytest.mark.parametrize("audio", [AUGMENTED, gs.Audio(crop=1), gs.Audio(transforms=[tf.Gain()])], ids=str)
def test_one_features_field_under_two_names_is_two_views(timed, audio):
    batch = one_batch(timed, *(gs.Features(FBANK, name=name, audio=audio) for name in "ab"))
    assert not any(np.allclose(one, other) for one, other in zip(batch["a"], batch["b"], strict=True))
    np.testing.assert_array_equal(batch["a"], one_batch(timed, gs.Features(FBANK, name="a", audio=audio))["a"])


def test_the_features_of_both_sides_of_a_pair_have_their_own_draws(timed, here):
    (here / "trials").write_text("1 0 0\n1 1 1\n")
    sides = [gs.Features(FBANK, name=f"side{side}", audio=gs.Audio(crop=1, side=side)) for side in (0, 1)]
    batch = one_batch(timed.pairs("trials"), *sides)
    assert not np.allclose(batch["side0"], batch["side1"])


TOLD = {
    "labels beside a crop": ([gs.Audio(crop=1), FRAME_LABELS], "'marks' is the sequence of the whole.*cropped to 1 s"),
    "labels beside speed": ([gs.Audio(transforms=[tf.Speed()]), FRAME_LABELS], "moved by Speed"),
    "labels beside cropped features": ([gs.Features(FBANK, audio=AUGMENTED), FRAME_LABELS], "'features' is cropped"),
    "aligned beside a crop": ([gs.Audio(crop=1), gs.Aligned(["mel"])], "do not line up"),
    "aligned beside speed": ([gs.Audio(transforms=[tf.Speed()]), gs.Aligned(["mel"])], "moved by Speed"),
    "array beside trimming": ([gs.Audio(transforms=[tf.Trim()]), gs.Features("mel")], "moved by Trim"),
    "two kinds of crop": ([gs.Audio(crop=1), gs.Features("clean", crop=1)], "do not line up"),
    "two cropped arrays": ([gs.Features("mel", crop=1), gs.Features("clean", crop=1)], "do not line up"),
    "a key that nothing has": ([gs.Audio(crop=1), gs.Audio(name="b", crop=1, crop_key="audoi")], "'audoi'.*no other"),
    "one key and two crops": ([gs.Audio(crop=1), gs.Audio(name="b", crop=2, crop_key="audio")], "cropped to 2 s"),
    "one key and speed": (
        [gs.Audio(crop=1), gs.Audio(name="b", crop=1, crop_key="audio", transforms=[tf.Speed()])],
        "moved by Speed",
    ),
    "one name by accident": (
        [gs.Features(FBANK, audio=AUGMENTED), gs.Features(Mfcc(sampling_rate=RATE), name="b", audio=AUGMENTED)],
        "same random draws",
    ),
    "audio named as an array": ([gs.Audio(name="clean")], "main audio.*not the stored array 'clean'"),
    "a short waveform": ([gs.Aligned(["mel", "short"])], "'short' of example '0' ends 0.1 s before"),
    "text beside a segment": ([gs.Audio(transforms=[tf.Segment(1)]), gs.Tokens()], "whole transcript"),
    "text that slowing cuts": ([gs.Audio(seconds=3, transforms=[tf.Speed()]), gs.Tokens()], "whole transcript"),
}
FINE = {
    "two views": [gs.Audio(crop=1), gs.Audio(name="b", crop=2, transforms=[tf.Speed()])],
    "one crop": [gs.Audio(crop=1), gs.Audio(name="b", crop=1, crop_key="audio", transforms=[tf.Gain()])],
    "whole": [gs.Audio(transforms=[tf.Gain()]), gs.Features("mel"), FRAME_LABELS, gs.Tokens()],
    "aligned": [gs.Aligned(["mel", "clean", "audio"], crop=10)],
    "a segment that cuts nothing": [gs.Audio(transforms=[tf.Segment(3)]), gs.Tokens()],
}


@pytest.mark.parametrize("case", TOLD)
def test_fields_that_do_not_line_up_get_a_warning(timed, case):
    fields, message = TOLD[case]
    with pytest.warns(UserWarning, match=message):
        gs.Loader(timed, gs.Fixed(2), fields)


@pytest.mark.parametrize("case", FINE)
def test_fields_that_line_up_get_none(timed, case):
    with warnings.catch_warnings(action="error"):
        one_batch(timed, *FINE[case])


def test_packing_a_front_end_that_pads_every_example_gets_a_warning(timed):
    with pytest.warns(UserWarning, match="30,000 frames wide.*3,000 are used.*seconds=None"):
        gs.Loader(timed, gs.Packed(30, 1, segments=10), [gs.Features(WhisperLogMel())])
    with warnings.catch_warnings(action="error"):
        gs.Loader(timed, gs.Packed(30, 1), [gs.Features(WhisperLogMel(seconds=None))])


def at_75_hertz(audio, sample_rate):
    return np.zeros((len(audio) * 75 // sample_rate, 1), np.float32)


def test_frames_that_belie_their_rate_get_a_warning(here):
    wrong, message = Extractor(at_75_hertz, 0.01, 1), "225 frames for 3 s, which is 75 a second.*says 100"
    folder = gs.write_corpus([{"audio": noise(3 * RATE), "sample_rate": RATE}], "corpus").output
    with pytest.warns(UserWarning, match=message):
        one_batch(gs.Corpus(folder), gs.Features(wrong))
    with pytest.warns(UserWarning, match=message):
        gs.add_features(folder, wrong, workers=1)
    with pytest.warns(UserWarning, match=message):
        gs.Loader(gs.Corpus(folder), gs.Fixed(1), [gs.Features()])
