"""Manifests that Lhotse writes, with Lhotse as the oracle."""

import json
from pathlib import Path

import lhotse
import numpy as np
import pytest
import yaml
from lhotse.supervision import AlignmentItem

from helpers import RATE, audio_bytes, converted, noise, refused, write_jsonl, write_wav


def assert_equals_lhotse(corpus, cuts, tolerance=0):
    assert len(corpus) == len(cuts) > 0
    for example, cut in zip(corpus, cuts, strict=True):
        assert (example["audio"] is not None) == cut.has_recording
        if cut.has_recording:
            np.testing.assert_allclose(
                np.atleast_2d(example["audio"].T), cut.load_audio(), rtol=0, atol=tolerance, strict=True
            )
        if cut.has_features:
            np.testing.assert_array_equal(example["features"], cut.load_features())
        for ours, theirs in zip(example["supervisions"], cut.supervisions, strict=True):
            assert (ours["start"], ours["duration"]) == pytest.approx((theirs.start, theirs.duration))
            assert all(
                ours[key] == getattr(theirs, key) for key in ("id", "text", "speaker", "language", "gender", "custom")
            )


@pytest.fixture
def cut(here):
    cut = lhotse.Recording.from_file(write_wav("a.wav", noise(3 * RATE))).to_cut()
    words = {"word": [AlignmentItem("hi", 1.25, 0.25)]}
    cut.supervisions = [
        lhotse.SupervisionSegment("s", "a", 1.2, 0.5, text="hi", speaker="p", alignment=words, custom={"age": 3})
    ]
    return cut


@pytest.mark.parametrize("name", ["cuts.jsonl.gz", "cuts.json", "cuts.yaml"])
@pytest.mark.parametrize("writer", [lhotse.LilcomChunkyWriter, lhotse.NumpyFilesWriter])
def test_cuts_of_every_kind_with_stored_features(cut, name, writer):
    with writer("features") as storage:
        cut = cut.compute_and_store_features(
            lhotse.Fbank(lhotse.FbankConfig(sampling_rate=RATE, num_filters=20)), storage
        )
    part = cut.truncate(offset=1, duration=1.5)
    stereo = lhotse.Recording.from_file(write_wav("b.wav", noise(RATE, channels=2))).to_cut()
    cuts = [
        cut,
        part,
        part.pad(2),
        cut.mix(part, offset_other_by=2, snr=5),
        stereo,
        cut.drop_features().perturb_volume(9),
        part.drop_recording().with_id("f"),
    ]
    lhotse.CutSet(cuts).to_file(name.replace("yaml", "json"))
    if name.endswith("yaml"):  # Lhotse cannot write alignments as YAML itself
        Path(name).write_text(yaml.safe_dump(json.loads(Path("cuts.json").read_text())))
    corpus = converted(name)
    assert_equals_lhotse(corpus, cuts)
    assert corpus.column("id") == [cut.id for cut in cuts] and corpus[6]["duration"] == 1.5
    starts = [[turn["alignment"]["word"][0]["start"] for turn in corpus[i]["supervisions"]] for i in (0, 1, 3)]
    assert starts == [[1.25], [0.25], [1.25, 2.25]]  # from the example's start
    own = converted(write_jsonl("one.jsonl", [part.to_dict()]), per_supervision=True)
    assert_equals_lhotse(own, list(part.trim_to_supervisions()))


def test_custom_fields_in_a_manifest_and_in_a_shar(cut):
    with lhotse.NumpyFilesWriter("arrays") as storage:
        cut.voice = storage.store_array("voice", np.arange(4, dtype=np.float32))
        cut.codes = storage.store_array("codes", np.arange(60).reshape(2, 30), frame_shift=0.1, temporal_dim=1)
    cut.clean, cut.topic = lhotse.Recording.from_file(write_wav("clean.wav", noise(3 * RATE, 5))), {"a": [1]}
    cuts = lhotse.CutSet([cut])
    cuts.to_file("cuts.jsonl")
    Path("shar").mkdir()
    cuts.to_shar("shar", {"recording": "flac", "voice": "numpy", "codes": "numpy", "clean": "wav", "topic": "jsonl"})
    for inputs in ("cuts.jsonl", "shar"):
        (example,) = corpus = converted(inputs)
        assert_equals_lhotse(corpus, cuts)
        assert example["topic"] == cut.topic and np.array_equal(example["voice"], cut.load_voice())
        assert np.array_equal(example["codes"].T, cut.load_codes()) and np.array_equal(
            example["clean"].T, cut.load_clean()
        )
    Path("shar/voice.000000.tar").rename("shar/voice.000001.tar")
    with refused("missing"):
        converted("shar")


def test_lhotse_is_never_given_a_command_or_a_pickle(cut):
    fields = cut.pad(4).to_dict()
    inner = fields["tracks"][0]["cut"]
    inner["recording"]["sources"][0] |= {"type": "command", "source": "touch ran; cat a.wav"}
    with refused("--allow-commands"):
        converted(write_jsonl("cuts.jsonl", [fields]))
    inner["recording"]["sources"][0] |= {"type": "url", "source": "pipe:touch ran"}
    with refused("not found"):
        converted(write_jsonl("cuts.jsonl", [fields]))
    with refused("memory_raw"):
        converted(write_jsonl("cuts.jsonl", [cut.to_dict() | {"custom": {"x": {"storage_type": "memory_raw"}}}]))
    assert not Path("ran").exists()


REAL_CUTS = [
    *(
        "ami/cuts.json",
        "libri/cuts.json",
        "libri/cuts_no_feats.json",
        "libri/cuts_no_recording.json",
        "ljspeech/cuts.json",
    ),
    *(f"mix_cut_test/{name}_cut_manifest.json" for name in ("offseted_audio", "overlayed_audio", "overlayed")),
]


@pytest.fixture
def fixtures(real_data, here):
    """Lhotse's own test files, whose paths start at the working directory."""
    (here / "test").symlink_to(real_data("lhotse") / "test")
    return Path("test/fixtures")


@pytest.mark.parametrize("name", REAL_CUTS)
def test_real_cuts(fixtures, name):
    assert_equals_lhotse(converted(fixtures / name), lhotse.load_manifest(fixtures / name))


def test_real_shar(fixtures):
    corpus, cuts = converted(fixtures / "lsmix"), list(lhotse.CutSet.from_shar(in_dir=fixtures / "lsmix"))
    for example, cut in zip(corpus, cuts, strict=True):
        assert example["audio"] is None and example["source_feat_offsets"] == cut.source_feat_offsets
        np.testing.assert_array_equal(example["features"], cut.load_features())
        np.testing.assert_array_equal(example["source_feats"], cut.load_source_feats())
        assert [len(turn["alignment"]["word"]) for turn in example["supervisions"]] == [
            len(turn.alignment["word"]) for turn in cut.supervisions
        ]


def test_real_recordings_in_each_audio_format(fixtures):
    rows = [row for row in json.loads((fixtures / "audio.json").read_text()) if "sox" not in str(row)]
    files = ("mono_c0.opus", "stereo.opus", "stereo.mp3", "common_voice_en_651325.mp3", "rir/real_8ch.wav")
    rows += [lhotse.Recording.from_file(fixtures / name, f"extra{i}").to_dict() for i, name in enumerate(files)]
    recordings = lhotse.load_manifest(write_jsonl("recordings.jsonl", rows))
    cuts = lhotse.CutSet.from_manifests(recordings, lhotse.load_manifest(fixtures / "supervision.json"))
    corpus = converted(["recordings.jsonl", fixtures / "supervision.json"], allow_commands=True, float32=True)
    with lhotse.audio.audio_backend("LibsndfileBackend"):  # by default it wants sph2pipe for SPHERE
        assert_equals_lhotse(corpus, cuts, tolerance=1e-6)
    assert corpus.column("id") == [cut.id for cut in cuts]


def test_a_file_s_name_never_reaches_a_shell(cut):
    fields = cut.perturb_volume(0.5).to_dict()
    fields["recording"]["sources"][0]["source"] = name = "a$(touch ran).sph"
    Path(name).write_bytes(audio_bytes(noise(3 * RATE), format="NIST"))
    audio = converted(write_jsonl("cuts.jsonl", [fields]))[0]["audio"]
    assert np.array_equal(audio, cut.load_audio()[0] / 2) and not Path("ran").exists()
