"""Mixtures are rebuilt from what they report, and a model that is trained on codes must stop."""

import numpy as np
import pytest
import torch

import grainspeech as gs
from grainspeech.targets import Codes, Mixture
from grainspeech.torch import TorchLoader
from helpers import RATE, check_guarantees, noise, one_batch, refused, written

pytestmark = pytest.mark.usefixtures("here")
TALKERS = [gs.Audio(), gs.Audio(name="other", stream="other")]


def talkers(channels=None):
    examples = ({"audio": noise(700 + 330 * i, i, channels), "sample_rate": RATE, "text": "ab"} for i in range(6))
    return written(examples).with_partner("other")


def dry_sources(batch, row):
    """Each source at its offset and gain, within the mixture's length."""
    length = batch["mixture_lengths"][row]
    for name, offset, gain in zip(
        ("audio", "other"), batch["mixture_offsets"][row], batch["mixture_gains"][row], strict=True
    ):
        signal = batch[name][row, : batch[f"{name}_lengths"][row]] * gain
        placed = np.zeros((max(offset, 0) + len(signal) + length, *signal.shape[1:]))
        placed[max(offset, 0) :][: len(signal)] = signal
        yield placed[max(-offset, 0) :][:length]


@pytest.mark.parametrize("channels", [None, 2])
@pytest.mark.parametrize("delay", [None, (0.01, 0.05)])
def test_offsets_and_gains_rebuild_the_sources(channels, delay):
    view = talkers(channels)
    mixture = Mixture(
        ["audio", "other"],
        db=(-12, -6),
        delay=delay,
        report=not delay,
        noise=written([{"audio": noise(9000), "sample_rate": RATE}]),
    )
    firsts = set()
    for batch in check_guarantees(view, gs.Fixed(3, shapes=2), [*TALKERS, mixture]):
        assert (batch["mixture"] == batch["mixture_sources"].sum(axis=1) + batch["mixture_noise"]).all()
        for row, length in enumerate(batch["mixture_lengths"]):
            np.testing.assert_allclose(
                batch["mixture_sources"][row, :, :length], list(dry_sources(batch, row)), atol=1e-6
            )
            assert not batch["mixture"][row, length:].any()
            offsets = batch["mixture_offsets"][row]
            ends = offsets + np.array([batch["audio_lengths"][row], batch["other_lengths"][row]])
            assert length == (ends.max() if delay else ends[0])
            assert not delay or (offsets.min() == 0 and 80 <= offsets.max() <= 400)
            firsts.add(int(offsets.argmin()))
    assert firsts == {0, 1}


@pytest.mark.parametrize("room_by", [None, "room"])
def test_all_talkers_are_in_one_room(room_by):
    responses = [noise(20, i, channels=3) / np.float32(32768) for i in range(6)]
    rooms = written({"audio": one, "sample_rate": RATE, "room": f"r{i // 2}"} for i, one in enumerate(responses))
    batch = one_batch(talkers(), *TALKERS, Mixture(["audio", "other"], delay=(0, 0.05), rooms=rooms, room_by=room_by))
    used = []
    for row, length in enumerate(batch["mixture_lengths"]):
        for dry, wet in zip(dry_sources(batch, row), batch["mixture_sources"][row, :, :length], strict=True):
            images = [np.stack([np.convolve(dry, microphone)[:length] for microphone in one.T], 1) for one in responses]
            (number,) = [number for number, image in enumerate(images) if np.allclose(image, wet, atol=1e-5)]
            used.append(number)
    own, other = np.reshape(used, (-1, 2)).T
    assert len(set(own // 2)) > 1 and (own // 2 == other // 2).all() and ((own != other) == bool(room_by)).all()
    with refused("--sample-rate 16000"):
        one_batch(talkers(), gs.Audio(sample_rate=16000), Mixture(["audio"], rooms=rooms))


def test_the_whole_text_of_a_cropped_source_gets_a_warning(recwarn):
    one_batch(talkers(), *TALKERS, Mixture(["audio", "other"], delay=(0, 1)), gs.Tokens("other.text"))
    assert not [warning for warning in recwarn if "whole transcript" in str(warning.message)]
    with pytest.warns(UserWarning, match="'said' is the whole transcript.*delay="):
        one_batch(talkers(), *TALKERS, Mixture(["audio", "other"]), gs.Tokens("other.text", name="said"))


EMPTY, END = 4, 5


@pytest.fixture
def coded():
    """Each letter is two frames of two codebooks."""
    random = np.random.default_rng(0)
    examples = (
        {"audio": noise(320 * letters), "sample_rate": RATE, "text": "a" * letters, "speaker": f"s{i % 2}"}
        | {"codes": random.integers(0, 4, (2 * letters, 2))}
        for i, letters in enumerate([1, 2, 3, 4, 5] * 6)
    )
    return written(examples, frame_rates={"codes": 50})


def test_a_whole_prompt_comes_with_its_text_and_an_end(coded):
    view = coded.with_partner("voice", same="speaker")
    field = Codes("codes", EMPTY, end_id=END, prompt="voice", prompt_seconds=None)
    for batch in check_guarantees(view, gs.Buckets(frames=300, shapes=2), [field, gs.Tokens("voice.text")]):
        for row, length in enumerate(batch["codes_lengths"]):
            own, voice = (coded[int(batch[key][row])]["codes"].tolist() for key in ("index", "voice_index"))
            assert field.undelay(batch["codes"][row, :length]).tolist() == [*voice, *own, [END, END]]
            in_loss = field.undelay(batch["codes_mask"][row, :length]).all(axis=1).tolist()
            assert in_loss == [False] * len(voice) + [True] * (len(own) + 1)
            assert batch["codes_prompt_frames"][row] == len(voice) == 2 * batch["voice_text_lengths"][row]


def test_rows_have_room_for_the_prompts_that_exist(coded):
    view = coded.with_partner("voice")
    assert (
        one_batch(view, Codes("codes", EMPTY, end_id=END, prompt="voice", prompt_seconds=30))["codes"].shape[1]
        == 10 + 10 + 1 + 2
    )
    with pytest.warns(UserWarning, match="1500 frames, and the longest has 10"):
        one_batch(view, Codes("codes", EMPTY, prompt="voice", prompt_seconds=30))
    with pytest.warns(UserWarning, match="only a stretch of its codes"):
        one_batch(view, Codes("codes", EMPTY, prompt="voice", prompt_seconds=0.1), gs.Tokens("voice.text"))
    with refused("end_id as a code"):
        one_batch(coded, Codes("codes", EMPTY, end_id=3))


class Speaker(torch.nn.Module):
    """From the letter count and the steps so far to the logits of the next step's two codes."""

    def __init__(self):
        super().__init__()
        self.letters = torch.nn.Embedding(6, 32)
        self.places = torch.nn.Embedding(20, 32)
        self.codes = torch.nn.Embedding(6, 32)
        self.head = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 12))

    def forward(self, letters, steps):
        hidden = self.letters(letters)[:, None] + self.places.weight[: steps.shape[1]] + self.codes(steps).sum(2)
        return self.head(hidden).unflatten(2, (2, 6))


@pytest.mark.parametrize(("end_id", "stops"), [(END, [2, 4, 6, 8, 10]), (None, [None] * 5)])
def test_a_model_learns_to_stop_at_the_right_length_only_with_an_end(coded, end_id, stops):
    torch.manual_seed(0)
    model = Speaker()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    (batch,) = TorchLoader(gs.Loader(coded, gs.Fixed(30), [Codes("codes", EMPTY, end_id=end_id), gs.Tokens()]))
    steps, in_loss = batch["codes"].long(), batch["codes_mask"][:, 1:]
    for _ in range(150):
        logits = model(batch["text_lengths"], steps[:, :-1])
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits[in_loss], steps[:, 1:][in_loss]).backward()
        optimizer.step()
    steps = torch.full((5, 1, 2), EMPTY)
    for step in range(15):
        following = model(torch.arange(1, 6), steps)[:, -1:].argmax(3)
        following[..., step + 1 :] = EMPTY  # a codebook that has not begun
        steps = torch.cat([steps, following], 1)
    first_codebook = steps[:, 1:, 0].tolist()
    assert [row.index(END) if END in row else None for row in first_codebook] == stops
