"""Front ends and feature transforms on plain arrays, and against their peers on real speech."""

import sys

import jax
import jax.numpy as jnp
import kaldi_native_fbank
import lhotse
import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from grainspeech.features import (
    Fbank,
    GlobalNormalize,
    Mfcc,
    NemoLogMel,
    Normalize,
    SpecAugment,
    VitsSpectrogram,
    WhisperLogMel,
)
from helpers import librispeech_clips, noise, refused, run_python

FRONT_ENDS = [
    Fbank(),
    Fbank(snip_edges=True, window_type="hamming", use_energy=True, dither=1e-3),
    Fbank(frame_length=0.01, frame_shift=0.025, num_filters=20),
    Mfcc(),
    NemoLogMel(),
    NemoLogMel(exact_pad=True, normalize=None, pad_to=0),
    WhisperLogMel(seconds=1),
    WhisperLogMel(seconds=None),
    VitsSpectrogram(sample_rate=16000, mels=80),
]
SEEDS = np.array([5, 6, 7, 8], np.int32)


def padded(lengths, width, fill=0.0):
    audio = np.full((len(lengths), width), fill, np.float32)
    for row, length in enumerate(lengths):
        audio[row, :length] = noise(length, row) / 32768
    return audio, np.array(lengths, np.int32)


@pytest.mark.parametrize("front_end", FRONT_ENDS, ids=lambda made: made.describe())
def test_libraries_agree_under_jit_and_sharding_whatever_the_padding(front_end):
    audio, lengths = padded([16000, 4321, 90, 1], 16000)
    expected, counts = front_end(audio, lengths, SEEDS)
    dirty, _ = padded(lengths, 16000, fill=np.nan)
    sharding = NamedSharding(Mesh(np.array(jax.devices()), ("data",)), PartitionSpec("data"))
    on_devices = jax.jit(front_end)(*jax.device_put((dirty, lengths, SEEDS), sharding))
    assert on_devices[0].sharding.is_equivalent_to(sharding, 3)
    with torch.autocast("cpu", torch.bfloat16):
        tensors = front_end(*map(torch.from_numpy, (dirty, lengths, SEEDS)))
    for features, frames in (on_devices, tensors):
        np.testing.assert_allclose(np.asarray(features), expected, atol=1e-2, strict=True)
        np.testing.assert_array_equal(np.asarray(frames), counts, strict=True)


@settings(max_examples=30)
@given(st.sampled_from(FRONT_ENDS), st.integers(1, 3000), st.integers(0, 900))
def test_a_row_is_the_same_alone_and_in_a_wider_batch(front_end, length, spare):
    audio, lengths = padded([length, length + spare], length + spare, fill=0.7)
    alone, (count,) = front_end(torch.from_numpy(audio[:1, :length]), lengths[:1], SEEDS[:1])
    together, _ = front_end(torch.from_numpy(audio), lengths, SEEDS[:2])
    np.testing.assert_allclose(together[0, :count], alone[0, :count], atol=2e-3)


def test_a_torch_process_never_imports_jax_for_features():
    script = (
        "import sys, torch; from grainspeech.features import *\n"
        "SpecAugment()(*Fbank()(torch.ones(1, 999), torch.tensor([999])), torch.tensor([1]))\n"
        "print('jax' in sys.modules)"
    )
    assert run_python("-c", script).strip() == "False"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("front_end", FRONT_ENDS, ids=lambda made: made.describe())
def test_cuda_tensors_stay_on_their_device(front_end):
    arrays = (*padded([16000, 4321, 900, 300], 16000), SEEDS)
    features, counts = front_end(*(torch.from_numpy(values).cuda() for values in arrays))
    assert features.is_cuda and counts.is_cuda
    np.testing.assert_allclose(features.cpu(), front_end(*arrays)[0], atol=1e-2)


@pytest.fixture(scope="module")
def speech(real_data):
    signals = [soundfile.read(path, dtype="float32")[0] for path in librispeech_clips(real_data)]
    lengths = np.array(list(map(len, signals)))
    return signals, np.stack([np.pad(signal, (0, lengths.max() - len(signal))) for signal in signals]), lengths


def from_kaldi(signal):
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.frame_opts.snip_edges = 0, False
    options.mel_opts.num_bins, options.mel_opts.high_freq = 80, -400
    online = kaldi_native_fbank.OnlineFbank(options)
    online.accept_waveform(16000, signal.tolist())
    online.input_finished()
    return np.stack([online.get_frame(frame) for frame in range(online.num_frames_ready)])


def from_whisper(signal):
    from transformers import WhisperFeatureExtractor

    return WhisperFeatureExtractor()(signal, sampling_rate=16000)["input_features"][0].T


@pytest.mark.parametrize("library", [np.asarray, jnp.asarray, torch.as_tensor], ids=["numpy", "jax", "torch"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (Fbank(), lambda signal: lhotse.Fbank().extract(signal, 16000)),
        (Mfcc(), lambda signal: lhotse.Mfcc().extract(signal, 16000)),
        (Fbank(), from_kaldi),
        (WhisperLogMel(), from_whisper),
    ],
    ids=["lhotse fbank", "lhotse mfcc", "kaldi-native-fbank", "whisper"],
)
def test_real_speech_is_within_a_thousandth_of_the_peers(speech, ours, theirs, library):
    signals, audio, lengths = speech
    features, counts = map(np.asarray, ours(library(audio), library(lengths)))
    worst = 0
    for signal, own, count in zip(signals, features, counts, strict=True):
        expected = theirs(signal)
        assert len(expected) == (3000 if isinstance(ours, WhisperLogMel) else count)
        worst = max(worst, np.abs(own[: len(expected)] - expected).max())
    print(f"{worst:.1e}", file=sys.stderr)
    assert worst < 1e-3


def test_vits_spectrograms_equal_torch_s_stft():
    audio, lengths = padded([5000], 5000)
    mirrored = torch.nn.functional.pad(torch.from_numpy(audio)[None], (384, 384), "reflect")[0]
    spectrum = torch.stft(mirrored, 1024, 256, 800, torch.hann_window(800), center=False, return_complex=True)
    found, _ = VitsSpectrogram(win_length=800)(audio, lengths)
    np.testing.assert_allclose(found, (spectrum.abs() ** 2 + 1e-6).sqrt().mT.numpy(), atol=1e-4, strict=True)


@pytest.fixture
def frames():
    return np.random.default_rng(0).normal(3, 2, (4, 700, 40)).astype(np.float32), np.array([700, 333, 5, 0])


def test_normalisation_ignores_padding(frames):
    features, lengths = frames
    features[1, :, 7] = -15.9
    own = Normalize()(features, lengths)[0]
    np.testing.assert_allclose(
        [own[1, :333].mean(0), own[1, :333].std(0)], [np.zeros(40), np.arange(40) != 7], atol=1e-4
    )
    shared = GlobalNormalize(np.full(40, 3), np.full(40, 2))(features, lengths)[0]
    np.testing.assert_allclose(shared[1, :333], (features[1, :333] - 3) / 2)
    assert not own[1, 333:].any() and not shared[1, 333:].any() and not own[3].any()


def test_spec_augment_keeps_to_its_limits_and_its_row(frames):
    features, lengths = frames
    augment, shares = SpecAugment(value=-99, p=1), []
    for seed in range(40):
        is_masked = augment(features, lengths, SEEDS + 4 * seed)[0] == -99
        assert not is_masked[1, 333:].any() and not is_masked[3].any()
        assert is_masked[1, :333].all(axis=1).sum() <= 0.15 * 333 or is_masked[1, :333].all()
        shares.append(is_masked[0].mean())
    assert len(set(shares)) > 30 and 0.3 < np.mean(shares) < 0.7
    augment = SpecAugment(time_warp_factor=20)
    expected = augment(features, lengths, SEEDS)[0]
    np.testing.assert_allclose(
        augment(features[1:2, :400], lengths[1:2], SEEDS[1:2])[0], expected[1:2, :400], atol=1e-5
    )
    np.testing.assert_allclose(jax.jit(augment)(features, lengths, SEEDS)[0], expected, atol=1e-3)
    np.testing.assert_allclose(augment(*map(torch.from_numpy, (features, lengths, SEEDS)))[0], expected, atol=1e-3)
    keyed = jax.jit(augment)(features, lengths, jax.random.split(jax.random.key(0), 4))[0]
    assert not np.allclose(keyed, expected, atol=1e-3)


def test_a_time_warp_keeps_the_order_and_both_ends():
    ramp = np.tile(np.arange(300, dtype=np.float32)[:, None], (4, 1, 1))
    warp = SpecAugment(time_warp_factor=40, num_feature_masks=0, num_frame_masks=0, p=1)
    warped = warp(ramp, np.full(4, 200), SEEDS)[0][:, :200, 0]
    assert (np.diff(warped) > 0).all() and 0 < np.abs(warped - np.arange(200)).max() <= 40.001
    np.testing.assert_allclose(warped[:, [0, -1]], [[0, 199]] * 4, atol=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Fbank(high_freq=9000), "within 0 to 8000"),
        (lambda: Mfcc(num_ceps=30), "23 filters"),
        (lambda: Fbank()(np.zeros(400), [400]), r"\(rows, samples\)"),
        (lambda: Fbank(dither=1)(np.zeros((1, 400)), [400]), "gs.Seeds"),
        (lambda: SpecAugment()(jnp.zeros((2, 9, 4)), [9, 9], jax.random.key(0)), "each of the 2 rows"),
        (lambda: WhisperLogMel()(np.zeros((1, 500_000)), [500_000]), "up to 30 s"),
        (lambda: GlobalNormalize([0], [1])(np.zeros((1, 2, 3)), [2]), "1 bins"),
    ],
)
def test_mistakes_are_named(call, message):
    with refused(message):
        call()
