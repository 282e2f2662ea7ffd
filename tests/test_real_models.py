"""Opt-in: these download facebook/wav2vec2-base-960h."""

import pytest
import soundfile
import torch

import grainspeech as gs
from grainspeech.torch import TorchLoader
from helpers import librispeech_clips, needs_models, written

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
