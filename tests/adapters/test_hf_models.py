"""Tiny models with their real front ends, and the Trainer's options: each is right, or refused by name."""

import json

import numpy as np
import pytest
import torch
import transformers
from speech_models import TINY, chat_tokenizer, language_model, wav2vec2

import grainspeech as gs
from grainspeech.adapters.hf.versions import check_versions
from grainspeech.features import NemoLogMel, WhisperLogMel
from grainspeech.hf import Trainer
from grainspeech.targets import Chat
from helpers import noise, refused, written

pytestmark = pytest.mark.usefixtures("here")
# Whole frames that end in silence, since front ends differ in what they take to follow a signal.
SIGNALS = [np.pad(noise(9000 + 4800 * i, i), (0, 600)) / np.float32(32768) for i in range(3)]
TEXTS = ["ab", "b", "abba"]
ASK = [{"role": "user", "content": "{audio}?"}, {"role": "assistant", "content": "{text}"}]
WRITTEN = [{"role": "user", "content": "Well?"}, ASK[1]]
PLACEHOLDER = 259
ENCODER = {
    "d_model": 8,
    "encoder_layers": 1,
    "encoder_attention_heads": 1,
    "encoder_ffn_dim": 8,
    "initializer_range": 0.5,
}


@pytest.fixture
def speech():
    return written(
        {"audio": signal, "sample_rate": 16000, "text": text} for signal, text in zip(SIGNALS, TEXTS, strict=True)
    )


def arguments(**options):
    return transformers.TrainingArguments("run", use_cpu=True, disable_tqdm=True, **{"save_strategy": "no"} | options)


def qwen2_audio():
    config = transformers.Qwen2AudioConfig(
        audio_config=ENCODER, text_config=TINY | {"model_type": "qwen2"}, audio_token_index=PLACEHOLDER
    )
    return transformers.Qwen2AudioForConditionalGeneration(config)


def qwen3_asr():
    encoder = ENCODER | {"output_dim": 16, "downsample_hidden_size": 2}
    config = transformers.Qwen3ASRConfig(
        audio_config=encoder, text_config=TINY | {"head_dim": 8}, audio_token_id=PLACEHOLDER, pad_token_id=0
    )
    return transformers.Qwen3ASRForConditionalGeneration(config)


def voxtral():
    encoder = {
        "hidden_size": 8,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "initializer_range": 0.5,
    }
    config = transformers.VoxtralConfig(
        audio_config=encoder, text_config=TINY | {"head_dim": 8}, audio_token_id=PLACEHOLDER
    )
    return transformers.VoxtralForConditionalGeneration(config)


def omni():
    rope = {"rope_type": "default", "mrope_section": [2, 1, 1], "rope_theta": 10000.0}
    config = transformers.Qwen2_5OmniThinkerConfig(
        audio_config=ENCODER | {"output_dim": 16},
        vision_config={"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "out_hidden_size": 16},
        text_config=TINY | {"rope_parameters": rope},
        audio_token_index=PLACEHOLDER,
    )
    return transformers.Qwen2_5OmniThinkerForConditionalGeneration(config)


def whisper_inputs(mask):
    def extract(signal):
        made = transformers.WhisperFeatureExtractor(128)(
            signal, sampling_rate=16000, return_attention_mask=True, return_tensors="pt"
        )
        return {"input_features": made.input_features} | ({mask: made.attention_mask} if mask else {})

    return extract


def qwen3_inputs(signal):
    made = transformers.Qwen3ASRFeatureExtractor()(
        signal, padding=True, return_attention_mask=True, sampling_rate=16000, return_tensors="pt"
    )
    return {"input_features": made.input_features, "input_features_mask": made.attention_mask}


def heard(bins=128, seconds=30, **options):
    return gs.Features(
        WhisperLogMel(features=bins, seconds=seconds), name="audio", audio=gs.Audio(name="waveform"), **options
    )


SPEECH_LLMS = {
    "qwen2_audio": (qwen2_audio, heard(), None, whisper_inputs("feature_attention_mask")),
    "voxtral": (voxtral, heard(), None, whisper_inputs(None)),
    "qwen3_omni": (qwen3_asr, heard(seconds=None, pad_value=0), {"audio": 100}, qwen3_inputs),
}


@pytest.mark.parametrize("formula", SPEECH_LLMS)
def test_a_speech_llm_s_logits_are_those_of_its_own_front_end(speech, formula):
    """Each model itself refuses a count of placeholders that its encoder does not make."""
    make, features, multiples, inputs_of = SPEECH_LLMS[formula]
    torch.manual_seed(0)
    model = make()
    fields = [features, Chat(chat_tokenizer(), ASK, audio_tokens=formula)]
    loader = gs.Loader(speech, gs.Fixed(3, length_multiple=multiples), fields, shuffle=False)
    output = Trainer(
        model,
        arguments(),
        preprocess_logits_for_metrics=lambda logits, labels: logits[0] if isinstance(logits, tuple) else logits,
    ).predict(loader)
    batch = loader.batches[0]
    for row, length in enumerate(batch["input_ids_lengths"]):
        ids = torch.from_numpy(batch["input_ids"][row : row + 1, :length]).long()
        with torch.no_grad():
            alone = model(input_ids=ids, attention_mask=torch.ones_like(ids), **inputs_of(SIGNALS[row])).logits[0]
        np.testing.assert_allclose(output.predictions[row, :length], alone, atol=5e-3)
    with refused("80 bins", "features=128"):
        Trainer(model, arguments()).evaluate(gs.Loader(speech, gs.Fixed(3), [heard(80), fields[1]]))


class Positioned(torch.nn.Module):
    """A user's `forward`, which names what it takes."""

    def __init__(self, uses_positions):
        super().__init__()
        self.inner, self.uses_positions = language_model(), uses_positions

    def forward(self, input_ids, labels, position_ids=None):
        return self.inner(
            input_ids, labels=labels, position_ids=position_ids if self.uses_positions else None, use_cache=False
        )


def test_packing_is_refused_for_any_model_whose_examples_see_each_other(speech):
    def train(model, view=speech):
        is_hearing = "Omni" in type(model).__name__
        fields = [heard(seconds=2), Chat(chat_tokenizer(), ASK)] if is_hearing else [Chat(chat_tokenizer(), WRITTEN)]
        loader = gs.Loader(view, gs.Packed(tokens=200, rows=1), fields)
        return Trainer(model, arguments(max_steps=1), train_dataset=loader).train().training_loss

    assert train(Positioned(True)) == pytest.approx(train(language_model()))
    for model, view in ((Positioned(False), speech), (Positioned(False), speech[:1]), (omni(), speech)):
        with refused(f"{type(model).__name__} lets the examples", "Buckets"):
            train(model, view)


def test_parakeet_s_ctc_has_no_frames_of_padding_and_its_transducer_is_refused(speech):
    torch.manual_seed(0)
    encoder = {
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "intermediate_size": 8,
        "subsampling_conv_channels": 2,
    }
    model = transformers.ParakeetForCTC(
        transformers.ParakeetCTCConfig(encoder_config=encoder, vocab_size=4, pad_token_id=0)
    )
    front_end = NemoLogMel(features=80, window_size=0.025, n_fft=512, dither=0, pad_to=0)
    loader = gs.Loader(speech, gs.Fixed(3), [gs.Features(front_end), gs.Tokens()])
    output = Trainer(model, arguments()).predict(loader)
    losses = []
    for signal, text, logits in zip(SIGNALS, TEXTS, output.predictions, strict=True):
        features, frames = front_end(torch.from_numpy(signal)[None], torch.tensor([len(signal)]))
        mask = torch.arange(features.shape[1]) < frames[:, None]
        with torch.no_grad():
            alone = model(features, mask.long(), labels=torch.tensor([[" ab".index(letter) for letter in text]]))
        count = -(-int(frames) // 8)
        np.testing.assert_allclose(logits[:count], alone.logits[0, :count], atol=1e-4)
        assert (logits[count:] == -100).all()
        losses.append(float(alone.loss))
    assert output.metrics["test_loss"] == pytest.approx(np.mean(losses), rel=1e-4)
    config = transformers.ParakeetTDTConfig(
        encoder_config=encoder, vocab_size=4, blank_token_id=3, decoder_hidden_size=8
    )
    with refused("ParakeetForTDT is a transducer"):
        Trainer(transformers.ParakeetForTDT(config), arguments()).evaluate(loader)


def test_an_infinite_loss_is_left_out_as_transformers_does(speech):
    model = wav2vec2("CTC", vocab_size=4, ctc_loss_reduction="mean")

    def loss_of(view, **options):
        return Trainer(model, arguments(**options)).evaluate(gs.Loader(view, gs.Fixed(1), [gs.Audio(), gs.Tokens()]))[
            "eval_loss"
        ]

    too_long = speech.with_column("text", ["ab" * 99, *TEXTS[1:]])
    assert loss_of(too_long) == pytest.approx(loss_of(speech[1:]))
    assert loss_of(too_long, logging_nan_inf_filter=False) == loss_of(too_long[:1]) == np.inf


def test_each_corpus_keeps_its_place_when_a_mix_changes(corpus):
    seen = []

    class Noting(Trainer):
        def training_step(self, model, inputs, num_items_in_batch=None):
            seen.append(inputs.facts.index.tolist())
            return super().training_step(model, inputs, num_items_in_batch)

    def train(weights, steps, resume=None, **options):
        seen.clear()
        loader = gs.Loader(
            gs.Mix([corpus[:30], corpus[30:]], weights), gs.Fixed(4), [gs.Audio(seconds=0.1), gs.Label()]
        )
        given = arguments(max_steps=steps, save_strategy="steps", save_steps=2, **options)
        Noting(wav2vec2("SequenceClassification", num_labels=3), given, train_dataset=loader).train(resume)
        return list(seen)

    before = train([1, 1], 4)
    after = train([3, 1], 8, "run/checkpoint-4", ignore_data_skip=True)
    assert len(set(np.ravel(before + after))) == 32
    with open("run/checkpoint-4/trainer_state.json") as file:
        state = json.load(file)["stateful_callbacks"]["GrainspeechState"]["loader"]
    changed = gs.Loader(
        gs.Mix([corpus[:30], corpus[30:]], [3, 1]), gs.Fixed(4), [gs.Audio(seconds=0.1), gs.Label()], start_state=state
    )
    assert after == [changed.batches[step]["index"].tolist() for step in range(4, 8)]
    assert train([3, 1], 8, "run/checkpoint-6") == after[2:]


def test_options_that_cannot_work_are_refused(speech, monkeypatch):
    loader = gs.Loader(speech, gs.Fixed(1), [Chat(chat_tokenizer(), WRITTEN)])
    with refused("auto_find_batch_size", "largest_buckets"):
        Trainer(language_model(), arguments(auto_find_batch_size=True), train_dataset=loader).train()
    with refused("prompt_only"):
        Trainer(language_model(), arguments()).evaluate(
            gs.Loader(speech, gs.Fixed(1), [Chat(chat_tokenizer(), WRITTEN, prompt_only=True)])
        )
    for size in ("get_cp_size", "get_sp_size"):
        trainer = Trainer(language_model(), arguments())
        monkeypatch.setattr(trainer, size, lambda: 2)
        with refused("Context and sequence parallelism"):
            trainer.evaluate(loader)


def test_other_versions_of_transformers_are_named(monkeypatch):
    for version in ("4.57.1", "5.17.0"):
        monkeypatch.setattr("transformers.__version__", version)
        with refused("5.27 or later", version):
            check_versions()
    monkeypatch.setattr("transformers.__version__", "5.100.0.dev0")
    with pytest.warns(UserWarning, match="tested up to transformers 5.27"):
        check_versions()
