"""Every config, the training examples, and a very short run of the benchmarks."""

import json
import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import jiwer
import numpy as np
import pytest
import soundfile
import transformers
from speech_models import chat_tokenizer, generating_whisper, wav2vec2, whisper_tokenizer

import grainspeech as gs
from helpers import (
    RATE,
    ROOT,
    command,
    is_slow,
    librispeech_clips,
    needs_models,
    noise,
    run_python,
    tone,
    write,
    write_wav,
    written,
)

RATES = {"w2v": 50, "mel": 50, "pitch": 200, "spec": 50, "features": 100, "codes": 50, "km": 50}


def speech_arrays(samples):
    frames = samples * 50 // RATE
    arrays = {
        name: np.ones((frames * rate // 50, 3)[: 1 if name == "pitch" else 2], "f") for name, rate in RATES.items()
    }
    arrays |= {"codes": np.ones((frames, 2), np.int16), "km": np.ones(frames, np.int16)}
    return arrays | {"text": "sil m a1 .", "dur": np.full(4, frames / 200), "frames": ([0, 1] * frames)[:frames]}


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    """A corpus with each column that a config names."""
    folder = tmp_path_factory.mktemp("everything")
    examples = (
        {"id": f"u{i}", "audio": noise(5000 + 700 * i, i), "sample_rate": RATE, "label": i % 3, "speaker": f"s{i % 5}"}
        | {"lang": "en", "score": i / 9, "tags": "speech,music"[: 6 + i % 2 * 6], "clean": noise(5000 + 700 * i)}
        | speech_arrays(5000 + 700 * i)
        for i in range(20)
    )
    write(folder / "trials.txt", "1 u0 u5\n0 u1 u2\n")
    return gs.write_corpus(examples, folder / "corpus", frame_rates=RATES, streams=["clean"]).output


@pytest.mark.parametrize("config", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.stem)
def test_each_config_loads_what_it_plans(everything, config, monkeypatch):
    monkeypatch.chdir(everything.parent)
    write("stats.json", '{"mean": [0, 0, 0], "std": [1, 1, 1]}')
    whisper_tokenizer().save_pretrained("openai/whisper-tiny")  # a folder comes before a model of that name
    chat_tokenizer().save_pretrained("Qwen/Qwen2-Audio-7B-Instruct")
    paths = [everything] * (3 if config.stem == "mix" else 1)
    loader, options = gs.Loader.from_config(config, corpus=paths, epochs=1), [f"--corpus={path}" for path in paths]
    specs = [{key: spec.shape for key, spec in batch.items()} for batch in loader.specs()]
    shapes = [{key: values.shape for key, values in batch.items()} for batch in loader]
    assert len(shapes) == command("plan", config, *options, "--json")["steps_per_epoch"] > 0
    assert all(shape in specs for shape in shapes) and "an epoch" in command(
        "plan", config, *options, "--html", "p.html"
    )
    assert 'class="axis"' in Path("p.html").read_text()


def accuracy(script, *arguments):
    return float(
        re.search(r"test accuracy: ([\d.]+)%", run_python(ROOT / "examples" / script, "corpora", *arguments))[1]
    )


@is_slow
@pytest.mark.parametrize("script", ["digits_jax.py", "digits_torch.py"])
def test_the_examples_learn_tones(here, script):
    for digit, take in np.ndindex(3, 12):
        write_wav(f"fsdd/recordings/{digit}_synth_{take}.wav", tone(3000 + 100 * take, hertz=400 + 900 * digit))
    run_python(ROOT / "converters/fsdd.py", "fsdd", "corpora")
    assert accuracy(script, "--epochs", 20) == 100


@is_slow
@pytest.mark.parametrize("script", ["digits_jax.py", "digits_torch.py"])
def test_the_examples_learn_real_digits(real_data, here, script):
    run_python(ROOT / "converters/fsdd.py", real_data("fsdd"), "corpora")
    assert len(gs.Corpus("corpora/test")) == 300 and accuracy(script) >= 90


@is_slow
def test_the_ctc_example_learns_and_compiles_once_for_each_shape(here):
    random = np.random.default_rng(0)
    texts = ["".join(random.choice(list("abc"), random.integers(2, 6))) for _ in range(48)]
    sounds = {letter: np.pad(tone(1000, hertz=400 + 900 * i), 200) for i, letter in enumerate("abc")}
    examples = (
        {"audio": np.concatenate([sounds[letter] for letter in text]), "sample_rate": RATE, "text": text}
        for text in texts
    )
    output = run_python(ROOT / "examples/ctc_jax.py", gs.write_corpus(examples, "corpus").output, "--seconds", 6)
    losses = list(map(float, re.findall(r"loss ([\d.]+)", output)))
    assert losses[-1] < losses[0] / 4 and "3 compilations for 3 shapes" in output


@is_slow
def test_the_transformers_ctc_example_learns(here):
    write("model/vocab.json", json.dumps({"<pad>": 0, "<unk>": 1, "|": 2, "A": 3, "B": 4}))
    transformers.Wav2Vec2CTCTokenizer("model/vocab.json", bos_token=None, eos_token=None).save_pretrained("model")
    wav2vec2("CTC", vocab_size=5).save_pretrained("model")
    gs.write_corpus([{"audio": noise(2000), "sample_rate": RATE, "text": "a b."}], "corpus")
    options = ["--model=model", "--max_steps=200", "--learning_rate=0.02", "--save_strategy=no", "--use_cpu"]
    output = run_python(ROOT / "examples/ctc_transformers.py", "corpus", "corpus", *options)
    before, after = map(float, re.search(r"WER: ([\d.]+)% before, ([\d.]+)% after", output).groups())
    assert before >= 100 and after == 0


def save_small_whisper():
    """Untrained, with a window of one second, in the folder `model`."""
    tokenizer = whisper_tokenizer()
    processor = transformers.WhisperProcessor(transformers.WhisperFeatureExtractor(chunk_length=1), tokenizer)
    processor.save_pretrained("model")
    generating_whisper(tokenizer, seconds=1).save_pretrained("model")


QUICK = ["--model=model", "--learning_rate=0.03", "--save_strategy=no", "--use_cpu"]


@is_slow
def test_the_whisper_example_learns_each_language(here):
    save_small_whisper()
    examples = [
        {"audio": noise(2000), "sample_rate": RATE, "text": text, "lang": lang}
        for text, lang in (("a,b", "en"), ("c", "zh"))
    ]
    gs.write_corpus(examples, "corpus")
    output = run_python(
        ROOT / "examples/whisper_transformers.py", "corpus", "corpus", *QUICK, "--max_steps=200", "--rows=2"
    )
    rates = re.findall(r"(\w+) WER: ([\d.]+)% before, ([\d.]+)% after", output)
    assert [(language, float(before) >= 100, after) for language, before, after in rates] == [
        ("en", True, "0.0"),
        ("zh", True, "0.0"),
    ]


def test_the_multi_talker_example_tags_texts_in_order_of_arrival(here):
    examples = (
        {"audio": tone(1500, hertz=400 + 900 * i), "sample_rate": RATE, "text": "abc"[i], "speaker": i}
        for i in range(3)
    )
    processor = transformers.WhisperProcessor(transformers.WhisperFeatureExtractor(chunk_length=1), whisper_tokenizer())
    make_loader = runpy.run_path(str(ROOT / "examples/multi_talker.py"))["make_loader"]
    (batch,) = make_loader(written([*examples] * 3), processor, 9, 20)
    for mixture, labels, length, row_end in zip(
        batch["mixture"], batch["labels"], batch["labels_lengths"], batch["mixture_lengths"], strict=True
    ):
        peaks = [
            np.abs(np.fft.rfft(part)).argmax() * 10 for part in (mixture[:1600], mixture[row_end - 1600 : row_end])
        ]
        first, second = ("abc"[round((peak - 400) / 900)] for peak in peaks)
        assert processor.decode(labels[:length], skip_special_tokens=True) == f"[1] {first} [2] {second}"


def run_example(name, *arguments):
    """In this process, which saves importing its libraries again."""
    with mock.patch.object(sys, "argv", [name, *map(str, arguments)]):
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


@is_slow
def test_the_pseudo_label_example_cuts_transcribes_and_trains(here, capsys):
    save_small_whisper()
    recording = np.concatenate([np.pad(tone(4000), 6000)] * 3)
    gs.write_corpus([{"audio": recording, "sample_rate": RATE}], "corpus")
    options = ["--model=model", "--max_steps=2", "--save_strategy=no", "--use_cpu", "--least_confidence=0"]
    run_example("pseudo_labels.py", "corpus", "layers", *options)
    assert "3 of 3 segments" in capsys.readouterr().out
    segments = gs.Corpus("corpus").with_layer("layers/vad").segments(1).with_layer("layers/whisper")
    np.testing.assert_allclose(np.array(segments.column("segment_start")) / RATE, [0.55, 2.55, 4.55], atol=0.03)
    assert all(0 < confidence < 0.5 for confidence in segments.column("confidence"))


@needs_models
def test_the_pseudo_label_example_hears_real_speech(real_data, here, capsys):
    clips = {path: text for path, text in librispeech_clips(real_data).items() if text}
    speech = [soundfile.read(path, dtype="float32")[0] for path in clips]
    hiss = np.random.default_rng(0).normal(0, 0.1, 3 * 16000).astype(np.float32)
    gs.write_corpus(
        [{"audio": np.concatenate([np.pad(part, 16 * 16000) for part in (*speech, hiss)]), "sample_rate": 16000}],
        "corpus",
    )
    run_example("pseudo_labels.py", "corpus", "layers", "--max_steps=1", "--save_strategy=no", "--use_cpu", "--rows=2")
    assert "2 of 3 segments" in capsys.readouterr().out
    segments = gs.Corpus("corpus").with_layer("layers/vad").segments(30).with_layer("layers/whisper")
    heard = [re.sub(r"[^A-Z' ]", "", text.upper()) for text in segments.column("text")]
    assert jiwer.wer(list(clips.values()), heard[:2]) < 0.25


def test_the_codec_example_stores_tokens_and_learns_them(here, capsys):
    gs.write_corpus(
        ({"audio": tone(4000 + 500 * i, hertz=300 + 700 * (i % 3)), "sample_rate": RATE} for i in range(12)), "corpus"
    )
    run_example("codec_tokens.py", "corpus", "layer", "--epochs=30")
    losses = list(map(float, re.findall(r"loss ([\d.]+)", capsys.readouterr().out)))
    assert losses[-1] < losses[0] / 4
    assert gs.Corpus("corpus").with_layer("layer")[0]["codes"].shape == (25, 4)
