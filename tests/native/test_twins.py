"""The native code against its twins in Python, and both against soundfile, soxr and scipy."""

import shutil
import warnings

import hypothesis.strategies as st
import numpy as np
import pytest
import scipy.signal
import soundfile
import soxr
from hypothesis import given

import grainspeech as gs
from grainspeech import features
from grainspeech import transforms as tf
from grainspeech.audio import kernels
from grainspeech.native import library
from grainspeech.store import block_reader
from helpers import assert_same_batches, audio_bytes, command, noise, one_batch, tone, written

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="the native library needs a C compiler")


@pytest.fixture
def both_ways(monkeypatch):
    """Runs a function with no way to read in Python, and then with no native library."""

    def run(function):
        with monkeypatch.context() as patched:
            patched.setattr(block_reader.BlockReader, "_read_in_python", None)
            patched.setattr(block_reader, "_CALL_BYTES", 1 << 19)
            found = function()
        with monkeypatch.context() as patched:
            patched.setenv("GRAINSPEECH_NATIVE", "0")
            library.native.cache_clear()
            try:
                return found, function()
            finally:
                library.native.cache_clear()

    return run


def test_all_of_it_is_in_use():
    """An upgrade of xxhash, soundfile or soxr could hide what it borrows."""
    loaded = library.native()
    assert loaded.faults == () and loaded.library and loaded.checksum and all(loaded.sndfile) and all(loaded.soxr)


def test_one_warning_says_what_is_not_and_so_does_bench(clips, monkeypatch):
    assert command("bench", clips.corpus, "--time", 0.01, "--json")["blocks_read"]["python"] == 0
    monkeypatch.setattr(library, "_exported", lambda module, name: module.no_such_name)
    library.native.cache_clear()
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            report = command("bench", clips.corpus, "--time", 0.01)
    finally:
        library.native.cache_clear()
    (message,) = [str(warning.message) for warning in caught if "slower" in str(warning.message)]
    assert "xxhash" in message and "soxr" in message and "Blocks read: 0 natively" in report and "xxhash" in report


@pytest.mark.parametrize("codec", ["pcm", "flac", "fastflac", "opus"])
def test_reading(clips, here, both_ways, codec):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(-1, 4)
    stereo = [np.stack([signal, -signal], 1).repeat(3, 0) for signal in clips.signals[:6]]
    examples = (
        {
            "audio": one / np.float32(40000) if i % 2 and "flac" in codec else one,
            "sample_rate": 8000,
            "half": halves[i:],
        }
        | {"full": np.ones((i + 1, 3), "f")}
        for i, one in enumerate(stereo)
    )
    folder = gs.write_corpus(examples, "corpus", codec=codec, workers=1).output

    def load():
        corpus, fields = gs.Corpus(folder), [gs.Audio(), gs.Audio(name="crop", crop=2.1, dtype="int16")]
        windows = gs.Loader(corpus[:2].windows(3, 2.9, centered=True), gs.Fixed(16), shuffle=False)
        return [*gs.Loader(corpus, gs.Buckets(70), [*fields, gs.Features("half"), gs.Features("full")]), *windows]

    assert_same_batches(*both_ways(load))


@pytest.mark.parametrize(
    "kind",
    [
        "MP3 MPEG_LAYER_III",
        "OGG VORBIS",
        "OGG OPUS",
        "WAV ULAW",
        "WAV IMA_ADPCM",
        "WAV PCM_24",
        "AIFF PCM_S8",
        "CAF ALAC_16",
    ],
)
def test_files_that_are_kept_as_they_are(here, both_ways, kind):
    (here / "file").write_bytes(audio_bytes(tone(30_000) + noise(30_000) / 1e5, 8000, *kind.split()))
    written([{"audio": "file"}, {"audio": "file", "offset": 1, "duration": 1}], codec="original")
    expected = soundfile.read("file", dtype="float32")[0]
    for batch in both_ways(lambda: one_batch(gs.Corpus(here.glob("corpus-*")), gs.Audio())):
        np.testing.assert_allclose(batch["audio"][0], expected, atol=1e-6)
        np.testing.assert_array_equal(batch["audio"][1, :8000], batch["audio"][0, 8000:16000])


@pytest.mark.parametrize("channels", [1, 2])
def test_transforms_speeds_and_resampling(clips, here, both_ways, channels):
    signals = [noise(5000 + 3001 * i, i, channels) for i in range(6)]
    written({"audio": one, "sample_rate": (8000, 11025)[i % 2]} for i, one in enumerate(signals))

    def load():
        sounds, corpus = gs.Corpus(clips.corpus), gs.Corpus(here.glob("corpus-*"))
        steps = [
            tf.Gain(),
            tf.Noise(sounds),
            tf.Speed(),
            tf.Impulse(sounds, shift=True),
            tf.Normalize(p=0.5),
            tf.Standardize(p=0.5),
        ]
        fields = [gs.Audio(sample_rate=8000, transforms=steps), gs.Audio(name="plain", sample_rate=16000)]
        return one_batch(corpus.speeds([0.9, 1, 1.37]), *fields)

    found, expected = both_ways(load)
    for key, values in expected.items():
        np.testing.assert_allclose(found[key], values, atol=1e-4)
    resampled = soxr.resample(signals[1] / np.float32(32768), 11025, 16000).squeeze()
    np.testing.assert_allclose(found["plain"][7, : len(resampled)], resampled, atol=1e-6)


@given(st.integers(1, 40_000), st.integers(1, 20_000), st.integers(1, 2), st.floats(0, 0.999))
def test_convolution(samples, taps, channels, share):
    signal, response = (np.float32(noise(count, count, channels) / 8000) for count in (samples, taps))
    values, delay, expected = signal[None].copy(), int(share * taps), scipy.signal.fftconvolve(signal, response, axes=0)
    rows, responses = (
        kernels.SomeRows(values, np.array([0]), np.array([samples])),
        kernels.Excerpts(response, np.array([0]), np.array([taps])),
    )
    peaks = kernels.reverberate(rows, responses, np.array([delay]))
    np.testing.assert_allclose(values[0], expected[delay : delay + samples], atol=1e-5 * np.abs(expected).max())
    np.testing.assert_allclose(peaks[:, 0], [np.abs(values).max(), np.abs(expected).max()], rtol=1e-4)


@pytest.mark.parametrize("speed", [0.5, 0.9, 0.95, 1.05, 1.1, 1.25, 2])
def test_a_change_of_speed_leaves_nothing_but_the_tone_in_the_speech_band(here, speed):
    hertz = np.linspace(50, 7950, 80)
    corpus = written({"audio": tone(16000, 16000, each), "sample_rate": 16000} for each in hertz)
    played = one_batch(corpus.speeds([speed]), gs.Audio())["audio"][:, 100:6500].astype(float)
    window, bins = scipy.signal.windows.kaiser(6400, 14), np.fft.rfftfreq(6400, 1 / 16000)
    levels = 20 * np.log10(np.abs(np.fft.rfft(played * window)) / (window.sum() / 4) + 1e-12)
    in_band = bins <= 0.42 * 16000 * min(speed, 1)
    assert levels[(np.abs(bins - speed * hertz[:, None]) > 15) & in_band].max() < -70
    kept = hertz * max(speed, 1) <= 0.42 * 16000
    expected = 0.5 * np.sin(2 * np.pi * hertz[kept, None] * speed * np.arange(100, 6500) / 16000)
    np.testing.assert_allclose(played[kept], expected, atol=3e-4)


@pytest.mark.parametrize(
    "front_end",
    [
        features.Fbank(window_type="hamming", use_fft_mag=True, num_filters=23),
        features.Fbank(sampling_rate=22050, frame_length=0.02004, round_to_power_of_two=False, remove_dc_offset=False),
        features.Mfcc(use_energy=True, raw_energy=False),
        features.NemoLogMel(n_fft=600),
        features.WhisperLogMel(features=128, seconds=1),
    ],
    ids=lambda one: one.describe(),
)
def test_filter_banks(both_ways, front_end):
    found, expected = both_ways(lambda: front_end(noise((3, 9000)) + np.int16(900), np.array([9000, 1700, 3]))[0])
    np.testing.assert_allclose(found, expected, atol=2e-3, rtol=1e-4)
