"""Opt-in: these download facebook/wav2vec2-base-960h, openai/whisper-tiny and SmolLM2-135M-Instruct."""

import runpy
import shutil
from pathlib import Path

import pytest
import soundfile
import torch
import transformers

import grainspeech as gs
from grainspeech.torch import TorchLoader
from helpers import ROOT, librispeech_clips, needs_models, write, written

MODEL = "facebook/wav2vec2-base-960h"
pytestmark = [needs_models, pytest.mark.usefixtures("here")]


def test_wav2vec2_hears_the_same_from_the_loader_as_from_the_files(real_data):
    from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

    processor, model = Wav2Vec2Processor.from_pretrained(MODEL), Wav2Vec2ForCTC.from_pretrained(MODEL).eval()

    @torch.no_grad()
    def transcribe(signal):
        inputs = processor(signal, sampling_rate=16000, return_tensors="pt").input_values
        return processor.decode(model(inputs).logits[0].argmax(-1))

    clips = librispeech_clips(real_data)
    expected = [transcribe(soundfile.read(path, dtype="float32")[0]) for path in clips]
    corpus = written({"audio": path, "text": text} for path, text in zip(clips, expected, strict=True))
    loader = gs.Loader(corpus, gs.Buckets(40, shapes=2), [gs.Audio(), gs.Tokens(tokenizer=processor.tokenizer)])
    found = {}
    for batch in TorchLoader(loader):
        for row in batch["valid"].nonzero()[:, 0]:
            found[int(batch["index"][row])] = text = transcribe(
                batch["audio"][row, : batch["audio_lengths"][row]].numpy()
            )
            assert loader.fields["text"].decode(batch["text"][row, : batch["text_lengths"][row]]) == text
    assert [found[index] for index in range(len(clips))] == expected
    assert expected[1] == list(clips.values())[1]


def test_the_whisper_example_hears_each_language_as_plain_transformers_does(real_data):
    example = runpy.run_path(str(ROOT / "examples/whisper_transformers.py"))
    processor = transformers.WhisperProcessor.from_pretrained("openai/whisper-tiny")
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    clips = [(path, text, "en") for path, text in librispeech_clips(real_data).items() if text]
    mandarin = real_data("wenet") / "test/resources"
    said = (mandarin / "dataset/text").read_text().splitlines()[0].split(" ", 1)[1]
    clips.insert(1, (mandarin / "aishell-BAC009S0724W0121.wav", said, "cmn_hans_cn"))
    gs.write_corpus([{"audio": path, "text": text, "lang": lang} for path, text, lang in clips], "corpus")
    loader = example["make_loader"]("corpus", processor, "en", rows=4)
    arguments = transformers.Seq2SeqTrainingArguments("run", use_cpu=True, predict_with_generate=True)
    found = example["transcribe"](example["Seq2SeqTrainer"](model, arguments), loader, processor)

    def alone(path, language):
        features = processor(soundfile.read(path)[0], sampling_rate=16000, return_tensors="pt").input_features
        return processor.decode(
            model.generate(features, language=language, task="transcribe")[0], skip_special_tokens=True
        )

    assert found == [alone(path, "en" if lang == "en" else "zh") for path, _, lang in clips]
    rates = example["error_rates"](loader.corpus, found)
    print(found, rates)
    assert not found[1].isascii() and rates.keys() == {"en", "cmn_hans_cn"} and rates["en"] < 0.2


def test_the_speech_llm_example_answers_as_plain_transformers_does(real_data, monkeypatch, capsys):
    digits = "zero one two three four five six seven eight nine".split()  # noqa: SIM905
    for path in sorted(real_data("fsdd").rglob("*_jackson_[0-3].wav")):
        write(f"folder/{path.stem}.txt", digits[int(path.name[0])])
        shutil.copy(path, "folder")
    options = ["--seconds=1", "--tokens=300", "--max_steps=2", "--learning_rate=1e-6", "--generation_max_length=8"]
    monkeypatch.setattr(
        "sys.argv", ["speech_llm.py", "folder", *options, "--optim=sgd", "--use_cpu", "--save_strategy=no"]
    )
    example = runpy.run_path(str(ROOT / "examples/speech_llm.py"))
    trainer, test, found = example["main"]()
    tokenizer = trainer.processing_class
    extractor = transformers.WhisperFeatureExtractor(chunk_length=1)

    def alone(signal):
        heard = extractor(signal, sampling_rate=16000, return_attention_mask=True, return_tensors="pt")
        _, count = trainer.model.model.audio_tower._get_feat_extract_output_lengths(heard.attention_mask.sum())
        messages = [{"role": "user", "content": "<|AUDIO|>" * count + "Write down what is said."}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        audio = {"input_features": heard.input_features, "feature_attention_mask": heard.attention_mask}
        ids = trainer.model.generate(**prompt, **audio, max_new_tokens=8)[0, prompt.input_ids.shape[1] :]
        return tokenizer.decode(ids, skip_special_tokens=True)

    assert found == [alone(clip["audio"]) for clip in test.corpus] and len(set(found)) > 1
    assert "on 4 held-out clips" in capsys.readouterr().out and Path("corpora/speech_llm").is_dir()
