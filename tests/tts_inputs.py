"""Filelists and sidecars as the golden cases describe them."""

import numpy as np
import torch

import grainspeech as gs
from grainspeech import tts
from helpers import golden_file, write_wav

GROUPS = golden_file("tts", "text")["symbol_groups"]


def fields(reference=None, **phonemes):
    aligned = gs.Aligned(["w2v", "mel", "pitch"], stride=8)
    return [tts.Phonemes(**{"symbols": GROUPS} | phonemes), aligned, tts.Durations(), tts.Reference(**reference or {})]


def ramp(number, frames):
    return (1000 * number + np.arange(frames) + np.array([[0], [0.5]])).astype(np.float32)


def write_utterance(
    path, id, mel_frames, w2v_frames=None, f0_frames=None, dur_seconds=None, wav_bytes=None, missing=(), text=None
):
    stem, wav = (
        path.removesuffix(".wav"),
        write_wav(path, np.zeros((wav_bytes - 44) // 2 if wav_bytes else 320 * (w2v_frames or mel_frames)), 16000),
    )
    if "wav" in missing:
        wav.unlink()
    if "mel" not in missing:
        np.save(f"{stem}.hmel.npy", -ramp(id, mel_frames))
    if w2v_frames and "w2v" not in missing:
        torch.save(torch.from_numpy(ramp(id, w2v_frames)[None]), f"{stem}.hw2v.pt")
    if f0_frames and "f0" not in missing:
        np.save(f"{stem}.hf0.npy", 100.75 + np.arange(f0_frames))
    if dur_seconds and "dur" not in missing:
        np.save(f"{stem}.dur.npy", [["x", str(seconds)] for seconds in dur_seconds])


def tiny_wav2vec2(folder, **changes):
    from transformers import Wav2Vec2Config, Wav2Vec2Model

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
    model = Wav2Vec2Model(Wav2Vec2Config(conv_dim=[8] * 7, num_conv_pos_embedding_groups=2, **sizes | changes)).eval()
    model.save_pretrained(folder)
    return model


def assert_rows_line_up(batch):
    frames = batch["w2v_lengths"]
    assert not (frames % 8).any() and (batch["dur"] >= 0).all()
    np.testing.assert_array_equal(
        [batch["mel_lengths"] * 4, batch["pitch_lengths"], batch["dur"].sum(axis=1) * 2], [frames * 4] * 3
    )
    assert batch["w2v"].shape[1] * 4 == batch["mel"].shape[1] * 4 == batch["pitch"].shape[1]
