import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from tts_inputs import assert_rows_line_up, fields, tiny_wav2vec2, write_utterance

import grainspeech as gs
from grainspeech import tts
from grainspeech.features import VitsSpectrogram
from grainspeech.samplers import VITS
from grainspeech.torch import TorchLoader
from helpers import (
    RATE,
    check_guarantees,
    command,
    converted,
    librispeech_clips,
    needs_models,
    noise,
    one_batch,
    refused,
    tone,
    write,
    write_wav,
)

pytestmark = pytest.mark.usefixtures("here")
TEXT = "sil n i3 HH AH0 . eos"


def write_filelist(count):
    for i in range(count):
        frames = 51 + 7 * i
        write_utterance(f"d/{i}.wav", i, frames + i % 3 - 1, frames, 4 * frames + i % 5 - 2, [frames / 300] * 6)
    return write("list.txt", "".join(f"d/{i}.wav|{i // 4}|{TEXT}\n" for i in range(count)))


def write_textgrid(path, intervals, encoding="utf-8"):
    ends = [end for end, _ in intervals]
    rows = [f'{start}\n{end}\n"{label}"' for start, (end, label) in zip([0, *ends], intervals, strict=False)]
    head = (
        f'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n{ends[-1]}\n<exists>\n1\n"IntervalTier"\n"phones"'
    )
    write(path, "\n".join([head, "0", str(ends[-1]), str(len(rows)), *rows, ""]).encode(encoding))


@pytest.mark.parametrize(
    "batching", [gs.Buckets(12, shapes=3), VITS(2, [32, 100, 200], hop=320, world_size=2, shapes=2)]
)
def test_batches_keep_the_guarantees_and_line_up(batching):
    corpus = tts.select(converted(write_filelist(14), workers=1))
    for batch in check_guarantees(corpus, batching, fields({"same_speaker": True}, symbols=None, blanks=True)):
        assert_rows_line_up(batch)
        assert (batch["text_lengths"] == 13).all() and batch["text"][:, 1::2].all()
        assert not any(batch[key][:, ::2].any() for key in ("text", "tone", "language", "dur"))
        assert batch["language"][0, 1::2].tolist() == [1, 1, 1, 2, 2, 0]
        for index, reference, length in zip(batch["index"], batch["ref_mel"], batch["ref_mel_lengths"], strict=True):
            assert set(-reference[:length, 0] // 4000) == {index // 4}


def test_the_tuple_keeps_the_vits_sampler_s_repeats():
    loader = gs.Loader(converted(write_filelist(5), workers=1), VITS(4, [32, 200], hop=320), fields())
    for batch in TorchLoader(loader, style="tts"):
        assert len(batch) == 14 and len(batch[11]) == 4 and batch[5].tolist() == sorted(batch[5].tolist(), reverse=True)


class Runs:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("hmel.npy", np.zeros((2, 20)), "20 steps"),
        ("hmel.npy", np.zeros((58, 2)), "58 values in a frame"),
        ("hmel.npy", np.zeros(58), r"\(bins, frames\)"),
        ("hf0.npy", np.zeros(58), "58 steps"),
        ("hf0.npy", np.full(232, np.nan), "NaN"),
        ("hw2v.pt", torch.zeros(2, 58), r"\(1, channels, frames\)"),
        ("hw2v.pt", torch.zeros(1, 2, 200), "its audio lasts"),
        ("hw2v.pt", Runs(), "nothing else is unpickled"),
        ("dur.npy", np.array([[Runs()]] * 6), "allow_pickle"),
        ("dur.npy", np.full((6, 2), -0.1), "negative"),
        ("dur.npy", np.full((6, 2), 0.01), "beyond the tolerance"),
    ],
)
def test_a_bad_sidecar_is_named(name, content, message):
    write_filelist(3)
    torch.save(content, f"d/1.{name}") if name.endswith(".pt") else np.save(f"d/1.{name}", content)
    with refused(f"d/1.{name}", message):
        gs.Loader(converted("list.txt", workers=1), gs.Fixed(2), fields())
    assert not Path("ran").exists()


def test_a_large_gap_is_reported():
    write_filelist(2)
    np.save("d/1.dur.npy", np.full((6, 2), 0.15))
    with pytest.warns(UserWarning, match=r"durations of 1 examples.*d/1\.dur\.npy"):
        assert_rows_line_up(one_batch(converted("list.txt", workers=1), *fields()))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_durations_come_from_textgrids(encoding):
    phones = [(0.1, ""), (0.2, "n"), (0.35, "i3"), (0.4, "sp"), (0.5, "HH"), (0.8, "AH1"), (1, "")]
    for speaker in "abc":
        write_wav(f"{speaker}/x.wav", noise(16000), 16000)
    write_textgrid("aligned/a/x.TextGrid", phones, encoding)
    write_textgrid("aligned/b/x.TextGrid", phones, encoding)
    write("list.txt", f"a/x.wav|a|{TEXT}\nb/x.wav|b|n i3 #2 , HH AH0\n")
    first, second = converted("list.txt", textgrids="aligned", workers=1)
    assert (first["dur"].tolist(), second["dur"].tolist()) == (
        [0.1, 0.1, 0.2, 0.1, 0.3, 0.2],
        [0.2, 0.15, 0.05, 0, 0.1, 0.5],
    )
    shutil.rmtree("aligned/b")
    assert converted("list.txt", textgrids="aligned", workers=1)[1]["dur"] is None
    write_textgrid("c/x.TextGrid", [(0.5, "n"), (1, "spn")])
    with refused("c/x.TextGrid", "'spn', where the text has 'i3'"):
        converted(write("other.txt", f"c/x.wav|c|{TEXT}\n"), format="tts")


def test_symbol_tables_in_each_form():
    corpus, symbols = converted(write_filelist(1)), ["_", ".", "AH", "HH", "i", "n", "sil"]
    files = [
        write("a.txt", "\ufeff" + "\r\n".join(symbols)),
        write("b.txt", "".join(f"{symbol}\t{6 - i}\n" for i, symbol in enumerate(symbols[::-1]))),
    ]
    for given in (symbols, None, *files):
        assert one_batch(corpus, tts.Phonemes(symbols=given))["text"].tolist() == [[6, 5, 4, 3, 2, 1]]
    with refused("example '0'", "the symbol 'sil'"):
        one_batch(corpus, tts.Phonemes(symbols=symbols[:-1]))


def test_preparation_computes_only_what_is_missing():
    tiny_wav2vec2("model", do_stable_layer_norm=True)
    for i in range(3):
        write_wav(f"{i}.wav", sum(tone(9000 + 999 * i, hertz=200 * n) / 3 for n in (1, 2, 3)))
    np.save("1.hmel.npy", np.ones((80, 64), np.float32))
    command("convert", write("list.txt", "".join(f"{i}.wav|0|{TEXT}\n" for i in range(3))), "corpus")
    with refused("leaves nothing", "no w2v: 3", "prepare"):
        tts.select(gs.Corpus("corpus"))
    assert "no 7" in command("prepare", "corpus", "--wav2vec2", "model", "--only", "w2v", exit_code=1)
    assert command("prepare", "corpus", "--wav2vec2", "model", "--layer", 3, "--json") == {
        "mel": 2,
        "pitch": 3,
        "w2v": 3,
    }
    assert command("prepare", "corpus", "--wav2vec2", "absent", "--json") == {"mel": 0, "pitch": 0, "w2v": 0}
    corpus = gs.Corpus("corpus")
    assert (
        (corpus[1]["mel"] == 1).all()
        and corpus[2]["mel"].shape == (72, 80)
        and command("verify", "corpus", "--json")["ok"]
    )
    assert np.median(corpus[0]["pitch"]) == pytest.approx(200, abs=5)


def test_a_vocoder_s_segment_has_exactly_its_waveform(clips):
    front_end = VitsSpectrogram(sample_rate=RATE, n_fft=256, hop_length=64, mels=20)
    gs.add_features(shutil.copytree(clips.corpus, "corpus"), front_end, name="mel", workers=1)
    corpus, starts = gs.Corpus("corpus"), set()
    for batch in check_guarantees(corpus, gs.Fixed(16), [gs.Aligned(["mel", "audio"], crop=32), gs.Mask()])[:4]:
        assert batch["audio"].shape == (16, 32 * 64) and (batch["audio_lengths"] == 64 * batch["mel_lengths"]).all()
        for index, mel, audio, frames in zip(
            *(batch[key] for key in ("index", "mel", "audio", "mel_lengths")), strict=True
        ):
            example = corpus[index]
            starts.add(start := int((example["mel"] == mel[0]).all(axis=1).argmax()))
            np.testing.assert_array_equal(mel[:frames], example["mel"][start : start + 32])
            np.testing.assert_array_equal(audio[: frames * 64], example["audio"][start * 64 :][: frames * 64])
    assert len(starts) > 30


@pytest.mark.parametrize("model", ["tiny", pytest.param("facebook/wav2vec2-base-960h", marks=needs_models)])
def test_real_clips_from_filelist_to_batches(real_data, model):
    """The data has no alignments, so each word stands for a symbol and gets an equal share of the time."""
    root = real_data("ljspeech")
    clips = {
        root / f"wavs/{name}.wav": text
        for name, _, text in (line.split("|") for line in (root / "metadata.csv").read_text().splitlines())
    }
    clips = {path: text for path, text in clips.items() if path.exists()} | {
        path: text for path, text in librispeech_clips(real_data).items() if text
    }
    lines = []
    for path, text in sorted(clips.items(), key=lambda item: item[0].stat().st_size)[: 4 if model == "tiny" else None]:
        words, seconds = (
            [word for word in text.lower().split() if word.isalpha() and "eos" not in word],
            soundfile.info(path).duration,
        )
        write_textgrid(
            f"aligned/{path.stem}.TextGrid", [(seconds * (i + 1) / len(words), word) for i, word in enumerate(words)]
        )
        lines.append(f"{path}|{path.parent.name}|{' '.join(words)}\n")
    width = 768 if model != "tiny" else tiny_wav2vec2("tiny", num_hidden_layers=8).config.hidden_size
    command("convert", write("list.txt", "".join(lines)), "corpus", "--textgrids", "aligned")
    command("prepare", "corpus", "--wav2vec2", model)
    corpus = tts.select(gs.Corpus("corpus"))
    assert len(corpus) == len(lines)
    for batch in check_guarantees(corpus, gs.Buckets(40, shapes=2), fields(symbols=None)):
        assert_rows_line_up(batch)
        assert batch["w2v"].shape[2] == width and 80 < np.median(batch["pitch"][batch["pitch"] > 0]) < 300


def test_a_closing_mark_without_ticks_gives_none_up():
    write_utterance("a.wav", 0, 64, 64, 256, [0.2, 0.3, 0.3, 0.2, 0.3, 0])
    assert one_batch(converted(write("list.txt", f"a.wav|0|{TEXT}")), *fields())["dur"].tolist() == [
        [20, 30, 30, 20, 28, 0]
    ]
