from pathlib import Path

import pytest

from grainspeech.formats.entries.patterns import expand_input
from helpers import assert_audio, audio_bytes, converted, noise, refused, write, write_jsonl, write_tar, write_wav

SIGNALS = [noise(800, seed) for seed in range(3)]
ROWS = [
    {"audio_filepath": "a.wav", "offset": 0, "duration": 0.05, "shard_id": 0},
    {"audio_filepath": "b-sub1.wav", "duration": 0.1, "shard_id": 0},
    {"audio_filepath": "a-sub1.wav", "offset": 0.05, "duration": 0.05, "shard_id": 0},
    {"audio_filepath": "a.wav", "duration": 0.1, "shard_id": 1},
]
EXPECTED = [SIGNALS[0][:400], SIGNALS[1], SIGNALS[0][400:], SIGNALS[2]]


def write_set(folder="set", tars=None, suffix=".tar", mode="w"):
    tars = tars or folder
    write_tar(
        f"{tars}/audio_0{suffix}", {"b-sub1.wav": audio_bytes(SIGNALS[1]), "a.wav": audio_bytes(SIGNALS[0])}, mode
    )
    write_tar(f"{tars}/audio_1{suffix}", {"a.flac": audio_bytes(SIGNALS[2], format="FLAC")}, mode)
    write_jsonl(f"{folder}/sharded_manifests/manifest_0.json", ROWS[:3])
    write_jsonl(f"{folder}/sharded_manifests/manifest_1.json", [{"audio_filepath": "a.wav"}])
    return write_jsonl(f"{folder}/tarred_audio_manifest.json", ROWS)


@pytest.mark.parametrize(
    ("suffix", "mode"), [(".tar", "w"), (".tar.gz", "w:gz"), (".tar", "w:gz"), (".tar.bz2", "w:bz2")]
)
def test_the_manifest_alone_finds_its_shards(here, suffix, mode):
    assert_audio(converted(write_set(suffix=suffix, mode=mode)), EXPECTED)
    assert_audio(converted("set/sharded_manifests/manifest__OP_0..1_CL_.json"), EXPECTED)
    assert_audio(converted(write_jsonl("set/renamed.jsonl", ROWS)), EXPECTED)


@pytest.mark.parametrize("pattern", ["{0..1}", "(0..1)", "[0..1]", "<0..1>", "_OP_0..1_CL_", "{1,0}", "(0,1)", "*"])
def test_shards_elsewhere_in_each_spelling(here, pattern):
    manifest = write_set(tars="data (v2)")
    assert_audio(converted([manifest, f"data (v2)/audio_{pattern}.tar"]), EXPECTED)


def test_two_sets_and_a_plain_manifest_do_not_mix_their_audio(here):
    write_set()
    write_tar("other/audio_0.tar", {"a.wav": audio_bytes(SIGNALS[2])})
    write_jsonl("other/tarred_audio_manifest.json", [{"audio_filepath": "a.wav", "shard_id": 0}])
    write_wav("plain/a.wav", SIGNALS[1])
    write_jsonl("plain/m.json", [{"audio_filepath": "a.wav"}])
    corpus = converted(["{set,other}/tarred_audio_manifest.json", "plain/m.json", "*/audio_*.tar"])
    assert_audio(corpus, [*EXPECTED, SIGNALS[2], SIGNALS[1]])


def test_what_cannot_be_found_is_named(here):
    manifest = write_set()
    with refused(r"audio_2.tar \(from", "does not exist"):
        converted([manifest, "set/audio_{0..2}.tar"])
    with refused("m.json:1", "could be a.wav in .* and a.flac in"):
        converted([write_jsonl("m.json", [{"audio_filepath": "a.mp3"}]), "set/audio_{0..1}.tar"])
    write("set/audio_0.tar", Path("set/audio_0.tar").read_bytes()[:4000])
    with refused("manifest.json:1", "audio_0.tar", "truncated"):
        converted(manifest)
    assert_audio(converted(manifest, on_error="skip"), EXPECTED[1::2])
    Path("set/audio_0.tar").unlink()
    with refused("manifest.json:1", "shard 0"):
        converted(manifest)


@pytest.mark.parametrize("pattern", ["a{0..99999999999}", "{0..999}" * 3, "{a,b}" * 30, "{" * 5000, "(1..9999999)"])
def test_huge_patterns_are_refused_without_expanding(pattern):
    with refused("limit"):
        expand_input(pattern)
