"""Crops, padding, integer batches and augmentation."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import grainspeech as gs
from grainspeech import transforms as tf
from grainspeech.audio.convolve import convolve
from grainspeech.transforms import sounds
from helpers import RATE, assert_same_batches, check_guarantees, corpus_of_signals, noise, one_batch, pcm, refused, tone

RAMP = np.arange(30_000, dtype=np.int16)


def rows_of(corpus, *fields, epochs=200):
    """The batches of a corpus of one example, joined."""
    batches = list(gs.Loader(corpus, gs.Fixed(1), fields, epochs=epochs))
    return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}


def test_crops_are_true_parts_that_range_over_the_whole_example(here):
    crops = pcm(rows_of(corpus_of_signals([RAMP[:1004]]), gs.Audio(crop=1000 / RATE))["audio"])
    assert (np.diff(crops) == 1).all() and crops.shape[1] == 1000 and set(crops[:, 0]) == {0, 1, 2, 3, 4}


def test_a_crop_reads_only_its_own_blocks(here):
    corpus_of_signals([noise(100 * RATE)])
    (folder,) = here.glob("corpus-*")
    with open(folder / "audio-00000.array_record", "r+b") as shard:
        shard.seek(1000)
        shard.write(b"damage to the first four seconds")
    assert len(rows_of(gs.Corpus(folder), gs.Audio(crop=1), epochs=3)["audio"]) == 3
    with refused("checksum"):
        rows_of(gs.Corpus(folder), gs.Audio())


def test_two_fields_share_a_crop_and_draw_their_augmentation_apart(here):
    louder = [tf.Gain((-6, 0))]
    fields = [
        gs.Audio(crop=0.1),
        gs.Audio(name="one", crop=0.1, crop_key="audio", transforms=louder),
        gs.Audio(name="two", crop=0.1, crop_key="audio", transforms=louder),
        gs.Audio(name="fast", crop=0.1, crop_key="audio", transforms=[tf.Speed([1.5])]),
        gs.Audio(name="apart", crop=0.1),
    ]
    rows = rows_of(corpus_of_signals([RAMP + 1]), *fields, epochs=20)
    one, two = rows["one"] / rows["audio"], rows["two"] / rows["audio"]
    assert np.ptp(one, axis=1).max() < 1e-5 and np.ptp(two, axis=1).max() < 1e-5 and (one[:, 0] != two[:, 0]).all()
    assert (rows["apart"][:, 0] != rows["audio"][:, 0]).all()
    has_room = pcm(rows["audio"][:, 0]) < 28_000
    assert (rows["fast_lengths"][has_room] == 800).all()
    np.testing.assert_allclose(pcm(rows["fast"][has_room, 200]), pcm(rows["audio"][has_room, 300]), atol=3)


@pytest.mark.parametrize(
    "options", [{}, {"crop": 1.5, "pad": "repeat"}, {"sample_rate": 11025, "crop": 0.7}, {"transforms": [tf.Gain(30)]}]
)
def test_int16_batches_are_the_float_ones_rounded_and_saturated(corpus, options):
    fields = [
        gs.Audio(**options),
        gs.Audio(name="whole", dtype="int16", crop_key="audio" if "crop" in options else None, **options),
    ]
    for batch in check_guarantees(corpus, gs.Buckets(40), fields):
        np.testing.assert_array_equal(
            batch["whole"], np.clip(np.rint(pcm(batch["audio"])), -32768, 32767).astype(np.int16), strict=True
        )


def wobble(audio, sample_rate, generator):
    return np.concatenate([audio * generator.uniform(0.5, 1), np.zeros(generator.integers(sample_rate // 10))])


@pytest.mark.parametrize("crop", [None, 1.0])
def test_augmented_batches_depend_on_no_host_thread_or_cache(clips, corpus, monkeypatch, crop):
    others = corpus.subset(examples=9)
    steps = [
        tf.Trim(20, p=0.5),
        tf.Speed((0.8, 1.2), continuous=True, p=0.5),
        tf.Silence((0, 0.1), (0, 0.2), p=0.5),
        tf.Shift((-50, 50)),
        tf.Impulse(others.windows(0.1), shift=True, p=0.5),
        tf.Noise(others, p=0.5),
        tf.TiledNoise(clips.corpus, p=0.5),
        tf.WhiteNoise(p=0.5),
        tf.Segment(5, min_db=-20, p=0.5),
        tf.Normalize(p=0.5),
        tf.Custom(wobble, extra_seconds=0.1),
    ]
    fields = [gs.Audio(crop=crop, transforms=steps)]
    batches = check_guarantees(corpus, gs.Buckets(40), fields, hosts=4)
    assert all(np.isfinite(batch["audio"]).all() and batch["audio"].size <= 40 * RATE for batch in batches)
    assert len({row.tobytes() for batch in batches for row in batch["audio"][batch["valid"]]}) == 120
    monkeypatch.setattr(sounds, "_HELD_BYTES", 0)
    assert_same_batches(gs.Loader(corpus, gs.Buckets(40), fields, epochs=2), batches)


def test_a_probability_and_a_range_are_kept(here):
    gains = rows_of(corpus_of_signals([RAMP[1:9]]), gs.Audio(transforms=[tf.Gain((6, 12), p=0.3)]), epochs=1000)[
        "audio"
    ][:, 0]
    decibels = 20 * np.log10(pcm(gains))
    changed = decibels[decibels != 0]
    assert 260 < len(changed) < 340 and 6 <= changed.min() < 6.2 and 11.8 < changed.max() <= 12


def test_speed_changes_length_and_pitch_and_is_planned_at_its_longest(here):
    rows = rows_of(corpus_of_signals([tone(8000)]), gs.Audio(transforms=[tf.Speed([0.8, 1.25])]), epochs=12)
    assert rows["audio"].shape[1] == 10_000
    pitches = {
        int(length): np.abs(np.fft.rfft(row[:length], RATE)).argmax()
        for row, length in zip(rows["audio"], rows["audio_lengths"], strict=True)
    }
    assert pitches == {10_000: 240, 6400: 375}


@pytest.mark.parametrize(("samples", "rate"), [(50_000, RATE), (50_000, 16000), (2000, RATE)])
def test_noise_arrives_at_its_level_and_at_varying_places(here, samples, rate):
    clean, hum = corpus_of_signals([tone(8000)]), corpus_of_signals([tone(samples, rate, 1001)], rate)
    added = rows_of(clean, gs.Audio(transforms=[tf.Noise(hum, snr=10)]), epochs=5)["audio"] - clean[0]["audio"]
    np.testing.assert_allclose(
        10 * np.log10(0.125 / (np.square(added).sum(axis=1) / min(samples, 8000))), 10, atol=0.05
    )
    assert len({row.tobytes() for row in added}) == 5


def test_white_noise_has_its_level(here):
    silent = corpus_of_signals([np.zeros(8000, np.int16)])
    assert rows_of(silent, gs.Audio(transforms=[tf.WhiteNoise(-40)]), epochs=2)["audio"].std() == pytest.approx(
        0.01, rel=0.03
    )


def test_silence_never_becomes_nan(here):
    silent, sound = corpus_of_signals([np.zeros(9000, np.int16)]), corpus_of_signals([noise(9000)])
    for corpus, other in ((silent, sound), (sound, silent), (silent, silent)):
        steps = [tf.Trim(), tf.Normalize(), tf.Noise(other), tf.TiledNoise(other), tf.Impulse(other, normalize=True)]
        assert np.isfinite(rows_of(corpus, gs.Audio(transforms=steps), epochs=1)["audio"]).all()


def test_a_state_knows_the_noise_by_content_and_the_function_by_name(clips, corpus, tmp_path):
    def batches(noise, **options):
        return iter(
            gs.Loader(corpus, gs.Fixed(4), [gs.Audio(transforms=[tf.Noise(noise, **options), tf.Custom(wobble, 1)])])
        )

    state = batches(clips.corpus).get_state()
    assert "function=wobble" in state["fingerprint"]["fields"]
    batches(shutil.copytree(clips.corpus, tmp_path / "moved")).set_state(state)
    for changed in (batches(corpus.subset(examples=5)), batches(corpus, p=0.5)):
        with refused("fields was"):
            changed.set_state(state)


def test_mistakes_are_refused(corpus):
    with refused("TiledNoise has no examples", "min_duration=1"):
        gs.Loader(corpus, gs.Fixed(2), [gs.Audio(transforms=[tf.TiledNoise(corpus.filter(max_duration=0.9))])])
    with refused("Custom", "extra_seconds"):
        list(gs.Loader(corpus, gs.Fixed(2), [gs.Audio(transforms=[tf.Custom(wobble)])]))
    for make, message in [
        (lambda: tf.Gain((3, 1)), r"\(low, high\)"),
        (lambda: tf.Gain(p=2), "p is 2"),
        (lambda: gs.Audio(transforms=[wobble]), "instance of Transform"),
        (lambda: gs.Audio(crop=1, seconds=1), "not both"),
    ]:
        with refused(message):
            make()


@given(st.integers(1, 40_000), st.integers(1, 3000), st.integers(1, 2))
def test_convolution_equals_the_direct_sum(samples, taps, channels):
    signal, response = (noise(length, length, channels).astype(np.float32) / 8000 for length in (samples, taps))
    expected = np.stack([np.convolve(signal[:, c], response[:, c]) for c in range(channels)], axis=1)
    np.testing.assert_allclose(convolve(signal, response), expected, atol=2e-4)


@pytest.mark.parametrize("kind", [tf.Noise, tf.TiledNoise, tf.Impulse])
def test_a_transform_follows_the_weights_of_a_mix(here, kind):
    up, down = (corpus_of_signals([np.full(2 * RATE, level, np.int16)] * count) for level, count in ((99, 1), (-99, 3)))
    speech = corpus_of_signals([np.full(100, 50, np.int16)])

    def share_from_up(weights):
        transform = kind(gs.Mix([up, down], weights), **({} if kind is tf.Impulse else {"snr": -20}))
        loader = gs.Loader(speech, gs.Fixed(1), [gs.Audio(transforms=[transform])], epochs=300, threads=0)
        return np.mean([batch["audio"].sum() > 0 for batch in loader])

    assert share_from_up([1, 0]) == 1 and 0.65 < share_from_up([3, 1]) < 0.85
    with refused("schedule"):
        one_batch(speech, gs.Audio(transforms=[kind(gs.Mix([up, down], [1, 0], schedule={9: [0, 1]}))]))


@pytest.mark.parametrize("rate", [3000, 11025, 44100])
def test_a_stretch_of_noise_at_another_rate_is_a_slice_of_the_whole(here, monkeypatch, rate):
    speech, noises = (
        corpus_of_signals([noise(900, seed) for seed in range(9)]),
        corpus_of_signals([noise(5 * rate)], rate),
    )
    expected = one_batch(speech, gs.Audio(transforms=[tf.Noise(noises, snr=0)]))["audio"]
    monkeypatch.setattr(sounds, "_HELD_BYTES", 0)
    found = one_batch(speech, gs.Audio(transforms=[tf.Noise(noises, snr=0)]))["audio"]
    np.testing.assert_allclose(found, expected, atol=1e-5)
