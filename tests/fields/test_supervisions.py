"""Intervals, masks and K2 dicts, against Lhotse and against the sound itself."""

import lhotse
import numpy as np
import pytest
import torch
from lhotse.dataset import AudioSamples, K2SpeechRecognitionDataset, OnTheFlyFeatures, PrecomputedFeatures
from lhotse.supervision import AlignmentItem

import grainspeech as gs
from grainspeech import transforms
from grainspeech.features import Fbank
from grainspeech.torch import TorchLoader
from helpers import RATE, check_guarantees, converted, noise, one_batch, refused, write_wav, written

pytestmark = pytest.mark.usefixtures("here")
LEVELS = {"ann": 0.25, "bob": 0.5}


@pytest.fixture
def meetings():
    """Each speaker is a constant level, so a row's samples say who should be marked."""
    examples = []
    for number in range(6):
        audio, turns = np.zeros((4 + number) * RATE, np.float32), []
        for turn, start in enumerate(np.arange(0.4, 3 + number, 0.9).round(2).tolist()):
            speaker = list(LEVELS)[(turn + number) % 2]
            audio[round(start * RATE) : round((start + 0.55) * RATE)] = LEVELS[speaker]
            turns.append({"start": start, "duration": 0.55, "speaker": speaker})
        examples.append({"audio": audio, "sample_rate": RATE, "supervisions": turns})
    return written(examples)


@pytest.mark.parametrize("window", [None, {}, {"centered": True}], ids=["whole", "windows", "centred"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"crop": 1.3},
        {"seconds": 1, "sample_rate": 16000},
        {"crop": 1.5, "transforms": [transforms.Speed((0.8, 1.25)), transforms.Shift((-200, 200))]},
        {"transforms": [transforms.Segment(1.2), transforms.Silence((0, 0.3), (0, 0.3)), transforms.Speed((0.9,))]},
        {"transforms": [transforms.Trim()]},
    ],
    ids=["plain", "crop", "resampled", "speed", "segment", "trim"],
)
def test_marks_follow_the_sound(meetings, options, window):
    corpus = meetings if window is None else meetings.windows(2, 1.7, **window)
    fields = [gs.Audio(**options), gs.Intervals(), gs.Mask(), gs.Mask(name="who", per_speaker=True)]
    for batch in check_guarantees(corpus, gs.Fixed(5), fields):
        heard = np.abs(batch["audio"][:, None] - np.array([0.25, 0.5])[:, None]) < 0.12
        marked = np.zeros_like(batch["mask"])
        for row, slot in np.argwhere(batch["supervision_valid"]):
            marked[row, batch["start_sample"][row, slot] :][: batch["num_samples"][row, slot]] = 1
        allowed = 8 * batch["supervision_valid"].sum(axis=1) + 4  # samples at the edges, which resampling blurs
        assert ((batch["who"] != heard).sum(axis=(1, 2)) <= allowed).all()
        assert ((marked != batch["mask"]).sum(axis=1) <= allowed / 4).all()
        assert (batch["mask"] == batch["who"].max(axis=1)).all() and (batch["who_speakers"] == 2).all()
        assert window is None or batch["supervision_valid"].shape[1] <= 4


def test_frames_follow_crops_speed_and_left_padding(meetings):
    fbank, audio = (
        Fbank(sampling_rate=RATE, remove_dc_offset=False, use_energy=True),
        gs.Audio(crop=3, transforms=[transforms.Speed()]),
    )
    gs.add_features(meetings._view.stores.parts[0].folder, fbank, workers=1)
    stored = gs.Corpus(meetings._view.stores.parts[0].folder)
    for corpus, field in [
        (meetings, gs.Features(fbank, audio=audio)),
        (stored, gs.Features(crop=2)),
        (stored, gs.Features(pad_side="left")),
        (stored.windows(2.005), gs.Features()),
    ]:
        batch = one_batch(corpus, field, gs.Mask(), gs.Intervals())
        wrong = (batch["mask"] != (batch["features"][..., 0] > 1.8)).sum(axis=1)
        assert batch["mask"].any() and (wrong <= 2 * batch["supervision_valid"].sum(axis=1) + 1).all()


def test_a_rank_s_sequence_indices_are_its_own_rows(meetings):
    loader = gs.Loader(meetings, gs.Fixed(6), [gs.Audio(), gs.Intervals()], shard=(1, 2))
    assert next(iter(TorchLoader(loader)))["sequence_idx"][:, 0].tolist() == [0, 1, 2]


def test_mistakes_are_named(meetings):
    shorten = transforms.Custom(lambda audio, rate, generator: audio[9:])
    for fields, message in [
        ([gs.Mask()], "needs an Audio or a Features"),
        ([gs.Audio(), gs.Audio(name="noisy"), gs.Mask()], "with of="),
        ([gs.Audio(), gs.Mask(per_speaker=True, speakers=1)], "more than 1 speakers"),
        ([gs.Audio(transforms=[shorten]), gs.Intervals()], "Custom transform changed the length"),
    ]:
        with refused(message):
            one_batch(meetings, *fields)


STRATEGIES = {
    "audio": (AudioSamples, lambda rate: gs.Audio(channels=1)),
    "precomputed": (PrecomputedFeatures, lambda rate: gs.Features()),
    "on the fly": (None, lambda rate: gs.Features(Fbank(sampling_rate=rate))),
}


def assert_equals_lhotse(cuts, corpus, name):
    rate = cuts[0].sampling_rate
    kind, field = STRATEGIES[name]
    strategy = (
        kind()
        if kind
        else OnTheFlyFeatures(lhotse.Fbank(lhotse.FbankConfig(sampling_rate=rate)), use_batch_extract=False)
    )
    theirs = K2SpeechRecognitionDataset(input_strategy=strategy, return_cuts=True)[cuts]
    loader = gs.Loader(corpus, gs.Fixed(len(corpus) + 1), [field(rate)], shuffle=False)
    (ours,) = TorchLoader(loader, style="k2_with_cuts")
    torch.testing.assert_close(ours["inputs"], theirs["inputs"], rtol=0, atol=0 if kind else 5e-3)
    assert ours.keys() == theirs.keys() and ours["supervisions"].keys() == theirs["supervisions"].keys()
    for key, expected in theirs["supervisions"].items():
        found = ours["supervisions"][key]
        if key == "cut":
            assert [(cut.id, len(cut.supervisions)) for cut in found] == [
                (cut.id, len(cut.supervisions)) for cut in expected
            ]
        elif torch.is_tensor(expected):
            torch.testing.assert_close(found, expected)
        else:
            assert found == expected
    mask = one_batch(corpus, field(rate), gs.Mask())["mask"]
    expected = strategy.supervision_masks(cuts).numpy().clip(0)
    if rate % 100 == 0 or name == "audio":  # elsewhere Lhotse's masks drift from its frames
        np.testing.assert_array_equal(mask, expected)


@pytest.mark.parametrize("name", STRATEGIES)
def test_k2_dicts_equal_lhotse_s(name):
    cuts = []
    with lhotse.NumpyFilesWriter("features") as storage:
        for number, samples in enumerate([20001, 31234, 25000]):
            cut = lhotse.Recording.from_file(write_wav(f"{number}.wav", noise(samples, number), 16000)).to_cut()
            for turn, start in enumerate([0.105, 0.6][: 1 + number % 2]):
                words = {"word": [AlignmentItem("so", start, 0.2), AlignmentItem("on", start + 0.255, 0.1)]}
                cut.supervisions.append(
                    lhotse.SupervisionSegment(
                        f"{number}-{turn}",
                        str(number),
                        start,
                        0.444,
                        text=f"t{turn}",
                        alignment=None if name == "audio" else words,
                    )
                )
            cuts.append(cut.compute_and_store_features(lhotse.Fbank(), storage))
    lhotse.CutSet(cuts).to_file("cuts.jsonl")
    assert_equals_lhotse(lhotse.CutSet(cuts), converted("cuts.jsonl", workers=1), name)


@pytest.mark.parametrize("name", STRATEGIES)
@pytest.mark.parametrize("manifest", ["libri/cuts.json", "ljspeech/cuts.json", "ami/cuts.json"])
def test_real_cuts_equal_lhotse_s(real_data, here, monkeypatch, manifest, name):
    monkeypatch.chdir(real_data("lhotse"))
    cuts = lhotse.CutSet.from_file(f"test/fixtures/{manifest}").to_eager()
    if name == "precomputed" and not cuts[0].has_features:
        cuts = cuts.compute_and_store_features(lhotse.Fbank(), here / "features", progress_bar=False)
    cuts.to_file(here / "cuts.jsonl")
    assert_equals_lhotse(cuts, gs.Corpus(gs.convert(here / "cuts.jsonl", here / "corpus", workers=1).output), name)


def test_windows_of_a_recording_with_many_supervisions_of_any_length(here):
    rng = np.random.default_rng(0)
    starts, durations = rng.integers(0, 2900, 300) / 10, rng.choice([0.1, 0.5, 1, 3.9, 4, 17, 70], 300)
    turns = [
        {"start": a, "duration": b, "speaker": f"s{i % 3}"}
        for i, (a, b) in enumerate(zip(starts, durations, strict=True))
    ]
    corpus = written([{"audio": noise(30_000), "sample_rate": 100, "supervisions": turns}])
    batch = one_batch(corpus.windows(3), gs.Audio(), gs.Intervals(), gs.Mask(per_speaker=True))
    for window, (numbers, used) in enumerate(zip(batch["supervision_idx"], batch["supervision_valid"], strict=True)):
        is_shown = (starts < 3 * window + 3 - 1e-6) & (starts + durations > 3 * window + 1e-6)
        assert numbers[used].tolist() == np.flatnonzero(is_shown).tolist()
    assert (batch["mask_speakers"] == 3).all()
