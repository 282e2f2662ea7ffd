import io
import tarfile

import numpy as np
import pytest

from helpers import (
    assert_audio,
    assert_one_bad_entry,
    audio_bytes,
    converted,
    noise,
    refused,
    write,
    write_jsonl,
    write_tar,
)

pytestmark = pytest.mark.usefixtures("here")
SIGNALS = [noise(800), noise(900, 1)]
A, B = map(audio_bytes, SIGNALS)


def special(kind, target=""):
    info = tarfile.TarInfo()
    info.type, info.linkname = kind, target
    return info


def npy(values):
    file = io.BytesIO()
    np.save(file, values)
    return file.getvalue()


LONG = "d" * 70 + "/" + "n" * 79
SAME = {
    "dots in names": {
        "v1.0/a 2.0.mp3": A,
        "v1.0/a 2.0.json": '{"text": "a"}',
        "v1.0/a 2.1.mp3": B,
        "v1.0/a 2.1.json": '{"text": "b"}',
    },
    "unsorted": {"a.wav": A, "b.wav": B, "b.txt": "b\r\n", "a.txt": "\ufeffa"},
    "clutter": {
        "./d": special(tarfile.DIRTYPE),
        "./d/._a.wav": "x",
        "./d/a.wav": A,
        "d/a.txt": "a",
        ".DS_Store": "x",
        "b.wav": B,
        "b.txt": "b",
        "README.txt": "x",
    },
    "long names": {f"{LONG}a.wav": A, f"{LONG}a.txt": "a", f"{LONG}b.wav": B, f"{LONG}b.txt": "b"},
    "field in the name": {"a.audio.wav": A, "a.txt": "a", "b.audio.wav": B, "b.txt": "b"},
    "names that climb": {"../../a.wav": A, "../../a.txt": "a", "/b.wav": B, "/b.txt": "b"},
}


@pytest.mark.parametrize(("mode", "format"), [("w", tarfile.GNU_FORMAT), ("w:gz", tarfile.PAX_FORMAT)])
@pytest.mark.parametrize("members", SAME.values(), ids=SAME)
def test_the_same_two_examples(here, monkeypatch, members, mode, format):
    monkeypatch.chdir(write_tar("x/y/s.tar", members, mode, format).parent)
    corpus = converted("s.tar")
    assert_audio(corpus, SIGNALS)
    assert corpus.column("text") == ["a", "b"] and not list(here.rglob("*.wav"))


def test_a_hard_link_is_an_example_and_a_link_out_is_not_followed(here):
    assert_audio(
        converted(write_tar("s.tar", {"a.wav": A, "b.wav": special(tarfile.LNKTYPE, "a.wav")})), SIGNALS[:1] * 2
    )
    outside = write(here / "outside.wav", B)
    assert_one_bad_entry(
        write_tar("s.tar", {"a.wav": A, "b.wav": special(tarfile.SYMTYPE, str(outside))}), "s.tar:b.wav", "link"
    )


def test_every_member_is_kept_and_none_is_unpickled():
    mel = np.arange(12, dtype=np.float16).reshape(4, 3)
    members = {
        "a.flac": A,
        "a.cls": "3",
        "a.json": '{"id": "first", "snr": 2}',
        "a.mel.npy": npy(mel),
        "a.pkl": b"\x80cos\nmkdir",
        "b.wav": B,
    }
    first, second = converted(write_tar("s.tar.gz", members, "w:gz"))
    assert (first["id"], first["label"], first["snr"], first["pkl"].tobytes()) == ("first", 3, 2, members["a.pkl"])
    np.testing.assert_array_equal(first["mel"], mel, strict=True)
    assert second["mel"] is None and second["label"] is None
    assert_one_bad_entry(
        write_tar("s.tar", {"a.wav": A, "a.npy": npy(np.array([{}])), "b.wav": B}), "a.npy", "allow_pickle"
    )


def test_missing_audio():
    assert_one_bad_entry(write_tar("s.tar", {"a.wav": A, "b.txt": "b"}), "s.tar:b.txt", "no audio")
    manifest = write_jsonl("tarred_audio_manifest.json", [{"audio_filepath": name} for name in ("a.wav", "b.wav")])
    assert_one_bad_entry(manifest, "manifest.json:2", "b.wav is not a member of .*s.tar")
    with refused("NeMo shard", "tarred_audio_manifest.json"):
        converted("s.tar")


def test_a_missing_shard_stops_it_before_any_work(here):
    for shard in (0, 2):
        write_tar(f"s{shard}.tar", {"a.wav": A})
    with refused("s1.tar"):
        converted("s{0..2}.tar", on_error="skip")
    assert converted(".").column("id") == ["a", "a#2"]


@pytest.mark.parametrize(
    "cut", [1000, 100, 0, -412], ids=["in a member", "early in it", "after a header", "in a header"]
)
def test_a_truncated_tar(cut):
    members = {"a.wav": A, "a.txt": "a", "b.wav": B, "b.txt": "b", "c.wav": A}
    whole = write_tar("s.tar", members, format=tarfile.USTAR_FORMAT).read_bytes()
    write("s.tar", whole[: whole.rindex(A) + cut])
    assert_one_bad_entry("s.tar", "s.tar", "truncated")


def test_joined_tars_and_repeated_members_are_not_half_read():
    whole = write_tar("s.tar", {"a.wav": A}).read_bytes()
    with refused("several tars"):
        converted(write("s.tar", whole * 2))
    with refused("a.txt twice"):
        converted(write_tar("s.tar", [("a.wav", A), ("a.txt", "a"), ("a.wav", B), ("a.txt", "b")]))
