"""Filters, codecs, clipping and packet loss; `OneOf`; a user's own transform; and the report of what was drawn."""

import dataclasses
from typing import ClassVar

import numpy as np
import pytest
import scipy.signal

import grainspeech as gs
from grainspeech import transforms as tf
from helpers import RATE, check_guarantees, noise, one_batch, pcm, refused, tone, written


def applied(transform, audio, rate=16000, seed=0):
    return transform(audio, rate, np.random.default_rng(seed))


@pytest.mark.parametrize(
    ("transform", "kept", "removed"),
    [(tf.LowPass(2000), (20, 1990), (2110, 7000)), (tf.Telephone(), (310, 3390), (190, 3510))],
)
def test_a_filter_keeps_its_band_in_place_and_removes_the_rest(transform, kept, removed):
    for hertz in (*kept, *removed):
        given = tone(16000, 16000, hertz)
        assert np.abs(applied(transform, given) - given * (hertz in kept))[3000:-3000].max() < 2e-4


@pytest.mark.parametrize("rate", [8000, 16000, 22050])
@pytest.mark.parametrize("codec", ["opus", "mp3", "vorbis", "gsm", "ulaw", "alaw"])
def test_a_codec_changes_the_samples_and_not_their_timing(codec, rate):
    sweep = 1.5 * scipy.signal.chirp(np.arange(rate + 1) / rate, 200, 1, 1500).astype(np.float32)
    given = np.stack([sweep, -sweep[::-1] / 2], axis=1)
    made = applied(tf.Codec([codec], level=0.5), given, rate)
    for channel in range(2):
        assert abs(scipy.signal.correlate(made[:, channel], given[:, channel]).argmax() - rate) <= 1
    assert made.shape == given.shape and 1e-4 < np.std(made - given) / np.std(given) < 0.5
    assert applied(tf.Codec([codec], level=0.99), sweep[:1], rate).shape == (1,)


def test_clipping_and_packet_loss():
    given = tone(160_000, 16000) + np.float32(1e-3)
    limit = given.max() / 10
    np.testing.assert_allclose(applied(tf.Clip(20, hard=1), given), np.clip(given, -limit, limit), rtol=1e-6)
    np.testing.assert_allclose(applied(tf.Clip(20, hard=0), given), limit * np.tanh(given / limit), rtol=1e-5)
    packets = np.concatenate([applied(tf.PacketLoss(0.2, burst=4), given, seed=seed) for seed in range(100)]).reshape(
        -1, 320
    )
    is_lost = ~packets.any(axis=1)
    assert (packets == np.tile(given, 100).reshape(-1, 320) * ~is_lost[:, None]).all()
    assert is_lost.mean() == pytest.approx(0.2, abs=0.015) and 4 < is_lost.sum() / (np.diff(is_lost * 1) == 1).sum() < 6


def test_the_report_says_what_happened_to_each_row(clips, corpus):
    steps = [
        tf.OneOf([tf.Gain((1, 9)), tf.Speed([0.5]), tf.Noise(corpus, snr=(0, 9))], [2, 1, 1], p=0.8),
        tf.Gain(-6, p=0.5),
    ]
    fields = [gs.Audio(transforms=steps, report=True), gs.Mask()]
    batches = check_guarantees(gs.Corpus([corpus] * 3).filter(max_duration=3), gs.Buckets(100, shapes=2), fields)
    rows = [{key: batch[key][row] for key in batch} for batch in batches for row in np.flatnonzero(batch["valid"])]
    signals = [signal for signal in clips.signals * 3 if len(signal) <= 3 * RATE]
    for row in rows:
        signal, heard = (
            signals[row["index"]],
            pcm(row["audio"][: row["audio_lengths"]]) / 10 ** (row["audio_gain2_db"] / 20),
        )
        assert row["audio_one_of"] == sum(row[f"audio_{name}"] for name in ("gain", "speed", "noise"))
        assert len(heard) == len(signal) * (1 + row["audio_speed"]) == row["mask"].sum()
        if row["audio_noise"]:
            added = clips.signals[row["audio_noise_index"]]
            power = np.square(heard - signal).sum() / min(len(added), len(signal))
            assert 10 * np.log10(signal.var() / power) == pytest.approx(row["audio_noise_snr"], abs=0.5)
        elif not row["audio_speed"]:
            np.testing.assert_allclose(heard, signal * 10 ** (row["audio_gain_db"] / 20), rtol=1e-5)
    shares = [np.mean([row[f"audio_{name}"] for row in rows]) for name in ("gain", "speed", "noise", "gain2")]
    assert shares == pytest.approx([0.4, 0.2, 0.2, 0.5], abs=0.09)


@dataclasses.dataclass(frozen=True)
class Offset(tf.Transform):
    most: float = 1
    drawn: ClassVar = ("size",)

    def apply(self, audio, sample_rate, rng):
        size = rng.uniform(0, self.most)
        return tf.Gain(20)(audio, sample_rate, rng)[: int(1e9 * self.most)] + size, {"size": size}


def test_a_user_s_transform_has_a_config_key_and_calls_a_built_in_one(clips, corpus):
    fields = [{"features": {"source": {"fbank": {}}, "audio": {"transforms": [{"offset": {}}], "report": True}}}]
    fields.append(
        {
            "audio": {
                "name": "wave",
                "transforms": [{"one_of": {"transforms": [{"offset": {"most": 0.5}}]}}],
                "report": True,
            }
        }
    )
    batch = gs.Loader.from_config({"corpus": corpus[:1], "batching": {"fixed": {"size": 1}}, "fields": fields}).batches[
        0
    ]
    np.testing.assert_allclose(batch["wave"][0], clips.signals[0] / 3276.8 + batch["wave_offset_size"], atol=1e-5)
    assert batch["audio_offset"].all()
    with refused("Offset", "use Custom"):
        one_batch(corpus, gs.Audio(transforms=[Offset(most=1e-8)]))


def test_an_impulse_can_keep_the_level(here):
    rooms, given = written([{"audio": noise(300), "sample_rate": 16000}]), noise(9000) / np.float32(1e5)
    assert applied(tf.Impulse(rooms, keep_level=True), given).std() == pytest.approx(given.std(), rel=1e-3)
