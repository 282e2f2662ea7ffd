"""What a CTC model needs: normalised text, a standardised waveform, and targets that fit their frames."""

import numpy as np
import pytest
import torch
import transformers

import grainspeech as gs
from helpers import noise, one_batch, refused, written

pytestmark = pytest.mark.usefixtures("here")


def spoken(*texts):
    return written({"audio": noise(800), "sample_rate": 8000, "text": text} for text in texts)


def shouted(text):
    return f"{text}!"


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (["upper", "no_punctuation"], "DON'T SAY WELL KNOWN FINE"),
        (["nfkc", "lower"], "don\u2019t  say 'well-known', fine.".replace("  ", " ")),
        (shouted, "Don\u2019t say 'well-known', \ufb01ne.!"),
    ],
)
def test_decode_gives_the_normalised_text(steps, expected):
    corpus = spoken("Don\u2019t  say 'well-known', \ufb01ne.")
    one_batch(corpus, gs.Tokens())  # fills the cache for the text as it is
    loader = gs.Loader(corpus, gs.Fixed(1), [gs.Tokens(normalize=steps)])
    assert loader.fields["text"].decode(loader.batches[0]["text"][0]) == expected
    assert loader.fields["text"].vocabulary[1:] == sorted(set(expected))


def test_another_normaliser_refuses_a_checkpoint():
    corpus = spoken("Ab", "ba")
    first, second = (iter(gs.Loader(corpus, gs.Fixed(1), [gs.Tokens(normalize=steps)])) for steps in ("lower", ()))
    with refused("text"):
        second.set_state(first.get_state())


def test_standardize_is_wav2vec2_s_extractor():
    signal = noise(5000) / np.float32(32768) + np.float32(0.1)
    batch = one_batch(
        written([{"audio": signal, "sample_rate": 16000}]), gs.Audio(transforms=[gs.transforms.Standardize()])
    )
    np.testing.assert_allclose(
        batch["audio"], transformers.Wav2Vec2FeatureExtractor()(signal, sampling_rate=16000).input_values, atol=1e-5
    )


def test_the_filter_keeps_just_the_examples_whose_loss_is_finite():
    random = np.random.default_rng(0)
    texts = ["".join(random.choice(list("ab"), random.integers(1, 7))) for _ in range(200)]
    lengths = random.integers(200, 1600, 200).tolist()
    corpus = written({"audio": noise(n), "sample_rate": 8000, "text": t} for n, t in zip(lengths, texts, strict=True))
    model = transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(num_hidden_layers=0, conv_dim=[1] * 7))

    def loss(length, text):
        frames = model._get_feat_extract_output_lengths(torch.tensor(2 * length))
        ids = torch.tensor([" ab".index(letter) for letter in text])
        return torch.nn.functional.ctc_loss(torch.zeros(frames, 3), ids, frames, torch.tensor(len(ids)))

    expected = [i for i, pair in enumerate(zip(lengths, texts, strict=True)) if loss(*pair).isfinite()]
    keys = {"tokens": {}, "ctc": {"sample_rate": 16000, "size": 400, "hop": 320}}
    config = {"corpus": {"concatenate": [corpus], "filter": keys}, "batching": {"fixed": {"size": 1}}}
    assert (
        gs.Loader.from_config(config).corpus.column("id") == corpus.column("id", expected) and 50 < len(expected) < 150
    )
