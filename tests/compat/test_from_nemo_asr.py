"""Lhotse-style sections, against the rules that NeMo documents for them."""

import collections

import lhotse
import numpy as np
import pytest
import yaml

import grainspeech as gs
from grainspeech.torch import TorchLoader
from helpers import RATE, make_clips, noise, pcm, refused, tone, write, write_jsonl, write_wav

pytestmark = pytest.mark.usefixtures("here")
LABELS = list("_ab")


@pytest.fixture
def clips(here):
    made = make_clips(here, 48, longest=4, shortest=0.5)
    for i, row in enumerate(made.rows):
        row |= {"text": "a" * (1 + i % 9), "answer": "b", "cer": i / 100}
    write_jsonl("all.jsonl", made.rows)
    for part in range(3):
        write_jsonl(f"{part}.jsonl", made.rows[part::3])
    return made


def load(shard=None, ignore=(), section="train_ds", **keys):
    keys = {"use_lhotse": True, "sample_rate": RATE, "manifest_filepath": "all.jsonl", "labels": LABELS} | keys
    return gs.Loader.from_nemo({section: keys}, section=section, cache="cache", ignore=ignore, shard=shard)


def source(part, **keys):
    return {"type": "nemo", "manifest_filepath": f"{part}.jsonl", **keys}


@pytest.mark.parametrize(
    ("temperature", "shares"), [(1, [0.2, 0.08, 0.72]), ([0.5, 0], [1 / 3] * 3), (0, [0.5, 0.25, 0.25])]
)
def test_groups_weights_tags_and_temperatures(clips, temperature, shares):
    inner = [source(1, weight=1, tags={"task": "own", "pnc": "yes"}), source(2, weight=9, text_field="text")]
    write("inner.yaml", yaml.dump(inner))
    group = {"type": "group", "weight": 4, "input_cfg": "inner.yaml", "tags": {"task": "ast"}, "text_field": "answer"}
    sources = [source(0, weight=1, tags={"label": "z"}), group]
    loader = load(input_cfg=sources, batch_size=300, reweight_temperature=temperature)
    batch = loader.batches[0]
    assert np.bincount(batch["corpus"]) / 300 == pytest.approx(shares, abs=0.01)
    columns = [loader.corpus.column(name, batch["index"]) for name in ("task", "pnc", "label")]
    found = set(zip(batch["corpus"].tolist(), batch["text"][:, 0].tolist(), *columns, strict=True))
    assert found == {(0, 1, None, None, "z"), (1, 2, "ast", "yes", "b"), (2, 1, "ast", None, "c")}
    assert sum(batch["valid"].sum() for batch in load(section="test_ds", input_cfg=sources, batch_size=9)) == 48


def test_weighted_manifests_and_cuts(clips):
    batch = load(manifest_filepath=[["0.jsonl", 48], ["1.jsonl"]], batch_size=100).batches[0]
    assert np.bincount(batch["corpus"]) == pytest.approx([75, 25], abs=1)
    cut = lhotse.Recording.from_file("wavs/clip0.wav").to_cut()
    cut.supervisions = [lhotse.SupervisionSegment("s", cut.recording_id, 0, cut.duration, text="ba")]
    lhotse.CutSet([cut]).to_file("cuts.jsonl.gz")
    ((audio, _, text, text_lengths),) = TorchLoader(load(cuts_path="cuts.jsonl.gz", batch_size=1), style="nemo")
    assert (pcm(audio[0]) == clips.signals[0]).all() and (text.tolist(), text_lengths.tolist()) == ([[2, 1]], [2])


def test_filters_come_after_speeds(clips):
    bounds = {"min_duration": 1, "max_duration": 3, "min_tps": -1, "max_tps": 4, "max_tokens": 2, "max_cer": 0.4}
    kept = load(batch_size=4, perturb_speed=True, **bounds).corpus.column("duration")
    played = ((row, round(row["duration"] * RATE / speed) / RATE) for speed in (0.9, 1, 1.1) for row in clips.rows)
    assert kept == [d for row, d in played if 1 <= d <= 3 and len(row["text"]) <= 4 * d and row["cer"] <= 0.4]


@pytest.mark.parametrize("sources", [{}, {"input_cfg": [source(part) for part in range(3)]}], ids=["one", "mix"])
@pytest.mark.parametrize("bins", [[1.5, 3, 4], [[2, 3], [2, 6], [4, 8]]], ids=["1D", "2D"])
def test_each_example_is_in_its_bin_with_that_batch_size(clips, bins, sources):
    loader, sizes = (
        load(shard=(0, 2), bucket_duration_bins=bins, bucket_batch_size=[5, 3, 2], **sources),
        collections.Counter(),
    )

    def bin_of(seconds, tokens):
        if not isinstance(bins[0], list):
            return next(place for place, edge in enumerate(bins) if seconds <= edge)
        edge = next(edge for edge, _ in bins if seconds <= edge)
        return next((place for place, (own, most) in enumerate(bins) if own == edge and tokens <= most), None)

    assert len(loader.corpus) == sum(bin_of(row["duration"], len(row["text"])) is not None for row in clips.rows)
    for batch in loader:
        (place,) = set(map(bin_of, batch["audio_lengths"] / RATE, batch["text_lengths"]))
        sizes[place] = len(batch["valid"])
    assert sizes == {0: 5, 1: 3, 2: 2}


def test_a_budget_is_quadratic_and_capped(clips):
    loader = load(
        use_bucketing=True, num_buckets=4, max_duration=4, batch_duration=12, quadratic_duration=4, batch_size=5
    )
    shapes = [(rows, samples / RATE) for rows, samples in (spec["audio"].shape for spec in loader.specs())]
    assert [np.ceil(seconds) for _, seconds in shapes] == [1, 2, 3, 4] and shapes[-1][0] == 1
    assert all(rows <= 5 and rows * (seconds + seconds**2 / 4) <= 12 for rows, seconds in shapes)


def test_augmentation_is_in_nemo_s_order(clips):
    write_jsonl("sounds.jsonl", [{"audio_filepath": str(write_wav("sound.wav", noise(9000)))}])
    keys = {f"{name}_enabled": True for name in ("compression", "rir", "clipping", "lowpass")}
    loader = load(
        batch_size=4, noise_path="sounds.jsonl", noise_snr=[3, 4], rir_path="sounds.jsonl", rir_prob=1, **keys
    )
    steps = loader.fields["audio"].field.transforms
    assert [type(step).__name__ for step in steps] == ["TiledNoise", "LowPass", "Clip", "Impulse", "Codec"]
    assert steps[0].snr == (3, 4) and [step.p for step in steps] == [0.5, 0.5, 0.5, 1, 0.5]
    assert np.isfinite(loader.batches[0]["audio"]).all()


def test_streaming_keys_are_listed_and_others_named(clips, caplog):
    load(batch_size=4, num_workers=8, input_cfg=[source(0, slice_length=5)], concatenate_samples=False)
    assert "num_workers, slice_length" in caplog.text
    keys = {"concatenate_samples": True, "prompt_format": "canary", "rir_enabled": True, "input_cfg": [source(0, x=1)]}
    with refused(r"input_cfg\[0\].x", "rir_enabled", "concatenate_samples", "prompt_format"):
        load(batch_size=4, **keys)
    with refused("every item has a weight"):
        load(batch_size=4, input_cfg=[source(0, weight=1), source(1)])
    with refused("tokenizer="):
        load(batch_size=4, labels=None)


def test_a_converted_corpus_keeps_the_section_s_fields_and_labels(clips):
    keys = {"use_lhotse": True, "sample_rate": RATE, "batch_size": 4, "text_field": "answer"}
    given = {"corpus": gs.convert("all.jsonl", "all").output, "tokenizer": "characters"}
    assert gs.Loader.from_nemo(keys, labels=LABELS, **given).batches[0]["text"].tolist() == [[2]] * 4
    with refused("other ids than in training"):
        gs.Loader.from_nemo({"test_ds": keys}, section="test_ds", **given)
    for sources in ({"input_cfg": [source(0)]}, {"manifest_filepath": [["0.jsonl", 1], ["1.jsonl", 2]]}):
        with refused("would lose the weights"):
            gs.Loader.from_nemo(keys | sources, **given)
    with refused("path, weight"):
        load(manifest_filepath=[["0.jsonl", "1.jsonl"]], batch_size=4)


def test_noise_comes_from_any_place_and_from_short_recordings_too(clips):
    sounds = {"long.wav": np.concatenate([tone(5 * RATE, hertz=500), tone(15 * RATE, hertz=3000)])}
    sounds["short.wav"] = tone(RATE // 2, hertz=1500)
    write_jsonl("sounds.jsonl", [{"audio_filepath": str(write_wav(*sound))} for sound in sounds.items()])
    batch = load(batch_size=48, noise_path="sounds.jsonl", noise_snr=[-20, -20], noise_mix_prob=1).batches[0]
    assert set((2 * abs(np.fft.rfft(batch["audio"][:, : RATE // 2])).argmax(axis=1)).tolist()) == {500, 1500, 3000}


def test_sources_are_mixed_before_they_are_filtered(clips):
    write_jsonl(
        "1.jsonl", [row | {"validation_status": "fail" if i % 5 else "pass"} for i, row in enumerate(clips.rows[:40])]
    )
    loader = load(input_cfg=[source(0, weight=1), source(1, weight=1)], batch_size=600)
    assert len(loader.corpus) == 16 + 8 and loader.batches[0]["corpus"].mean() == pytest.approx(1 / 6, abs=0.005)


def test_a_supervision_s_cer_counts_and_shar_comes_before_cuts(clips):
    cuts = [lhotse.Recording.from_file(f"wavs/clip{i}.wav").to_cut() for i in range(4)]
    for i, cut in enumerate(cuts):
        cut.supervisions = [
            lhotse.SupervisionSegment(f"s{i}", cut.recording_id, 0, cut.duration, text="a", custom={"cer": i / 10})
        ]
    lhotse.CutSet(cuts).to_file("cuts.jsonl.gz")
    write("shar/.keep", "")
    fields = lhotse.CutSet(cuts[:3]).to_shar("shar", {"recording": "wav"}, shard_size=2)
    assert len(load(cuts_path="cuts.jsonl.gz", max_cer=0.1, batch_size=1).corpus) == 2
    assert len(load(cuts_path="cuts.jsonl.gz", shar_path="shar", batch_size=1).corpus) == 3
    assert len(load(shar_path=fields, batch_size=1).corpus) == 3
    with refused("must be beside the cuts"):
        load(shar_path=fields | {"recording": "all.jsonl"}, batch_size=1)
    noisy = load(noise_path={"cuts_path": "cuts.jsonl.gz", "shuffle": True}, batch_size=1)
    assert len(noisy.fields["audio"].field.transforms[0].corpus) == 4


def test_training_buckets_come_at_random_and_an_older_state_still_restores(clips):
    loader = load(manifest_filepath="0.jsonl,1.jsonl", use_bucketing=True, num_buckets=4, batch_size=2)
    widths = [batch["audio"].shape[1] for batch in loader]
    assert widths != sorted(widths)
    state = iter(loader).get_state()
    state = state | {"release": "0.2.0", "fingerprint": state["fingerprint"] | {"shuffle": False}}
    with pytest.warns(UserWarning, match="draws training buckets at random"):
        iter(loader).set_state(state)


def test_each_bin_has_its_own_limits(clips):
    kept = load(bucket_duration_bins=[1.5, 3], bucket_batch_size=[2, 1], max_tps=[1, 1]).corpus
    assert kept.column("duration") == [row["duration"] for row in clips.rows if row["duration"] <= 3]
    kept = load(bucket_duration_bins=[[2, 3], [2, 9], [4, 9]], bucket_batch_size=[2, 2, 1], max_tps=[1.5, 9, 2]).corpus

    def limit_of(row):
        return 2 if row["duration"] > 2 else (1.5 if len(row["text"]) <= 3 else 9)

    assert kept.column("duration") == [
        row["duration"] for row in clips.rows if len(row["text"]) / row["duration"] <= limit_of(row)
    ]
