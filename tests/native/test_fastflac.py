"""fastflac against libsndfile and ffmpeg."""

import hashlib
import io
import subprocess
import tarfile

import av
import hypothesis.strategies as st
import numpy as np
import pytest
import soundfile
from hypothesis import example, given

import grainspeech as gs
from grainspeech.audio.fastflac import decode_fastflac, encode_fastflac
from grainspeech.native.library import native
from helpers import ROOT, assert_audio, librispeech_clips, noise, one_batch, pcm, run_python, written

pytestmark = pytest.mark.skipif(not native().library, reason="writing fastflac needs the native library")
KINDS = ["silence", "full scale", "noise", "quiet", "coarse", "twins", *range(1, 5)]


def steps_of(kind, shape, bits, seed):
    random, top = np.random.default_rng(seed), 2 ** (bits - 1)
    if isinstance(kind, int):  # for which that order predicts best
        steps = random.normal(size=shape)
        for _ in range(kind):
            steps = np.cumsum(steps, axis=0)
        return np.rint(steps / max(np.abs(steps).max() / (top - 1), 1)).astype(np.int32)
    loud = random.integers(-top, top, shape, np.int32)
    made = {
        "silence": 0 * loud,
        "full scale": np.where(loud < 0, -top, top - 1),
        "noise": loud,
        "quiet": loud >> bits - 2,
    }
    return (made | {"coarse": loud >> 8 << 8, "twins": loud[:, :1] + 0 * loud})[kind].astype(np.int32)


def by_ffmpeg(file, channels):
    with av.open(io.BytesIO(file), format="flac") as container:
        container.streams.audio[0].codec_context.options = {"err_detect": "crccheck+explode"}
        steps = np.concatenate([frame.to_ndarray().reshape(-1, channels) for frame in container.decode(audio=0)])
    return steps / 2.0 ** (8 * steps.itemsize - 1)


@given(
    st.sampled_from(KINDS),
    st.integers(1, 70) | st.integers(1, 20_000),
    st.integers(1, 2) | st.integers(1, 8),
    st.sampled_from([16, 24]),
    st.sampled_from([1, 8000, 11025, 16000, 44101, 655_350]),
    st.integers(0, 9),
)
@example("full scale", 1, 1, 16, 16000, 0)
@example("full scale", 2048, 2, 24, 16000, 0)
@example("silence", 1025, 1, 16, 16000, 0)
@example(3, 140_001, 1, 16, 16000, 0)  # from frame 128, numbers take two bytes
def test_every_decoder_gives_the_source_s_samples(kind, samples, channels, bits, rate, seed):
    steps = steps_of(kind, (samples, channels), bits, seed)
    expected = (steps / 2 ** (bits - 1)).astype(np.float32)
    file = encode_fastflac(steps.astype(np.int16) if bits == 16 else expected, rate)
    found, found_rate = soundfile.read(io.BytesIO(file), dtype="float32", always_2d=True)
    assert (
        found_rate == rate and np.array_equal(found, expected) and np.array_equal(by_ffmpeg(file, channels), expected)
    )
    start, stop = sorted(np.random.default_rng(seed).choice(samples + 1, 2, replace=False).tolist())
    for first, end in ((0, samples), (start, stop)):
        assert np.array_equal(decode_fastflac(file, first, end - first, channels), expected[first:end])


def test_residuals_of_every_width_are_the_same_bytes_on_every_machine():
    """The decoder has a route for each range of widths, and a short last frame leaves a group of lanes part full."""
    digest = hashlib.sha256()
    for width in range(1, 25):
        for samples in (1024 + 37, 1024 + 64):
            # Unlike numpy's generators, a hash gives the same numbers in every version.
            words = np.frombuffer(hashlib.shake_128(bytes([width])).digest(4 * samples), "<i4")
            signal = np.float32(words[:, None] >> (32 - width)) / 2**23
            file = encode_fastflac(signal, 16000)
            assert np.array_equal(decode_fastflac(file, 0, samples, 1), signal), width
            digest.update(file)
    assert digest.hexdigest()[:16] == "766163ddd81cad9c"


def test_a_mangled_file_is_decoded_or_declined():
    """It is for the sanitizers, under which `test_builds.py` runs it: they see any access outside a buffer."""
    random, outcomes = np.random.default_rng(0), []
    for kind, channels, bits in zip(KINDS * 3, [1, 2, 8] * 10, [16, 16, 24, 24] * 8, strict=False):
        steps = steps_of(kind, (samples := int(random.integers(1, 3000)), channels), bits, 0)
        file = encode_fastflac(steps.astype(np.int16) if bits == 16 else np.float32(steps / 2**23), 8000)
        for _ in range(1000):
            mangled = np.frombuffer(file, np.uint8)[
                : random.integers(len(file)) if random.random() < 0.2 else None
            ].copy()
            places = random.integers(0, random.choice([64, len(file)]), random.integers(1, 5))
            mangled[places[places < len(mangled)]] = random.choice([0, 255, random.integers(256)])
            start = int(random.integers(samples))
            outcomes.append(
                decode_fastflac(mangled.tobytes(), start, samples - start + (random.random() < 0.1), channels) is None
            )
    assert 0.1 < np.mean(outcomes) < 0.9


def test_what_flac_cannot_hold_is_stored_as_pcm_and_counted(here):
    signals = [noise(70_000, channels=9), noise(70_000, channels=8)]
    summary = gs.write_corpus(
        ({"audio": one, "sample_rate": 8000} for one in signals), "corpus", codec="fastflac", workers=1
    )
    assert_audio(gs.Corpus("corpus"), signals)
    assert "at most 8 channels and 655,350 Hz: 1" in str(summary)


def test_real_speech_is_within_8_points_of_flac(real_data, here):
    paths = [*librispeech_clips(real_data), *sorted(real_data("ljspeech").rglob("*.wav"))[:5]]
    for signal, rate in (soundfile.read(path, dtype="int16", always_2d=True) for path in paths):
        soundfile.write(file := io.BytesIO(), signal, rate, format="FLAC")
        assert len(encode_fastflac(signal, rate)) - len(file.getvalue()) < 0.08 * signal.nbytes


def test_the_first_release_opens_it(here):
    archive = subprocess.run(["git", "archive", "da2de1a", "grainspeech"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(filter="data")
    signals = [noise(150_001), noise(1)]
    corpus = written(({"audio": one, "sample_rate": 8000} for one in signals), codec="fastflac")
    assert (pcm(one_batch(corpus[:1], gs.Audio())["audio"][0]) == signals[0]).all()
    script = "import glob, numpy, grainspeech as gs; print(gs.__file__);"
    script += "numpy.savez('a', *(example['audio'] for example in gs.Corpus(glob.glob('corpus-*'))))"
    assert str(here) in run_python("-c", script)
    assert [pcm(audio).tolist() for audio in np.load("a.npz").values()] == [one.tolist() for one in signals]
