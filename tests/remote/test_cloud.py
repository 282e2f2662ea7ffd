"""gs:// and s3://, against emulators on loopback."""

import itertools
import json
import os
import pickle
import shutil
from pathlib import Path

import emulators
import pytest

import grainspeech as gs
from grainspeech.remote.paths import RemotePath, upload
from grainspeech.store import tables
from helpers import (
    RATE,
    assert_audio,
    assert_same_batches,
    audio_bytes,
    command,
    converted,
    folder_bytes,
    noise,
    refused,
    write,
    write_jsonl,
    write_tar,
)

pytestmark = pytest.mark.usefixtures("here")
FIELDS = [gs.Audio(), gs.Audio(name="crop", crop=0.5), gs.Label()]


@pytest.fixture(scope="module")
def google(clips, tmp_path_factory):
    root = tmp_path_factory.mktemp("google")
    data = shutil.copytree(clips.manifest.parent, root / "speech/data")
    members = [{f"{i}.wav": audio_bytes(clips.signals[i]), f"{i}.txt": f"text {i}"} for i in range(4)]
    write_tar(data / "tars/shard-0.tar", members[0] | members[1])
    write_tar(data / "tars/shard-1.tar.gz", members[2] | members[3], "w:gz")
    write(data / "kaldi/wav.scp", "u0 gs://speech/data/wavs/clip0.wav\nu1 wavs/clip1.wav\n")
    write(data / "kaldi/text", "u0 zero\nu1 one\n")
    shutil.copytree(data / "corpus", data / "broken", ignore=shutil.ignore_patterns("*-00000.array_record"))
    with emulators.fake_gcs(root) as url:
        yield url


@pytest.fixture(scope="module")
def amazon():
    with emulators.moto("speech") as url:
        yield url


@pytest.fixture
def from_google(google, monkeypatch):
    monkeypatch.setenv("GRAINSPEECH_GS_ENDPOINT", google)
    return google


def load(corpus, **options):
    return gs.Loader(gs.Corpus(corpus).filter(min_duration=0.3), gs.Buckets(25, shapes=3), FIELDS, **options)


@pytest.mark.parametrize("whole_bytes", [64 << 20, 0], ids=["tables fetched whole", "tables read by range"])
def test_training_from_a_bucket_gives_the_batches_of_the_disk(clips, from_google, monkeypatch, whole_bytes):
    monkeypatch.setattr(tables, "WHOLE_BYTES", whole_bytes or 1)
    remote, local = load("gs://speech/data/corpus/"), load(clips.corpus)
    assert_same_batches(remote, local)
    assert_same_batches(pickle.loads(pickle.dumps(remote)), local)
    assert iter(remote).get_state() == iter(local).get_state()
    assert_same_batches(load(["gs://speech/data/corpus", clips.corpus]), load([clips.corpus] * 2))


def test_commands_read_buckets_and_name_what_is_wrong(from_google):
    assert command("verify", "gs://speech/data/corpus", "--json")["ok"]
    assert command("inspect", "gs://speech/data/corpus", "--json")["examples"] == 60
    assert "an epoch" in command("plan", "gs://speech/data/corpus")
    assert command("verify", "gs://speech/data/broken", "--json", exit_code=1)["damaged"][0]["problem"] == "is missing"
    assert "local copy" in command("features", "gs://speech/data/corpus", exit_code=1)
    with refused("gs://speech/data/broken/audio-00000.array_record", "no such object"):
        list(load("gs://speech/data/broken"))
    with refused("gs://speech/nothing is not a corpus"):
        gs.Corpus("gs://speech/nothing")


def test_manifests_audio_and_tars_convert_from_a_bucket(clips, from_google):
    gs.convert("gs://speech/data/train.jsonl", "corpus", workers=2)
    assert folder_bytes("corpus") == folder_bytes(clips.corpus)
    for pattern in (
        "gs://speech/data/tars",
        "gs://speech/data/t*s/shard-*",
        "gs://speech/data/tars/shard-{0.tar,1.tar.gz}",
    ):
        corpus = converted(pattern, workers=1)
        assert_audio(corpus, clips.signals[:4])
        assert corpus.column("text") == [f"text {i}" for i in range(4)]
    assert_audio(converted("gs://speech/data/kaldi", workers=1), clips.signals[:2])
    assert len(converted("gs://speech/data/wavs", workers=1)) == 60
    write_jsonl(
        "local.jsonl", [{"audio_filepath": "clip5.wav"}, {"audio_filepath": "gs://speech/data/wavs/absent.wav"}]
    )
    with refused("local.jsonl:2", "gs://speech/data/wavs/absent.wav was not found"):
        converted("local.jsonl", audio_root="gs://speech/data/wavs")
    with refused("gs://speech/data/absent.jsonl.* does not exist"):
        converted("gs://speech/data/absent.jsonl")
    assert not list((Path(os.environ["XDG_CACHE_HOME"]) / "grainspeech/incoming").glob("*/.buckets"))


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_corpus_is_written_to_a_bucket_and_replaced_there(clips, amazon, monkeypatch, scheme):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3" if scheme == "s3" else "GRAINSPEECH_GS_ENDPOINT", amazon)
    if scheme == "s3":
        monkeypatch.delenv("GRAINSPEECH_ANONYMOUS")  # so requests are signed, with the dummy keys
    url = f"{scheme}://speech/{scheme}/corpus"
    upload(
        {write("a", audio_bytes(noise(99))): "a.wav", write("b", "no audio"): "b.wav"}, RemotePath.parse(url + "-in")
    )
    summary = gs.convert(url + "-in", url, on_error="skip")
    assert (summary.examples, summary.report) == (1, f"{url}/skipped.jsonl")
    assert f"{url}-in/b.wav" in json.loads(tables.RemoteFile(RemotePath.parse(summary.report)).read())["cause"]
    upload({write("c", "data"): "mine-00000-of-00001.array_record"}, RemotePath.parse(url + "-in"))
    assert "would be replaced" in command("convert", clips.manifest, url + "-in", exit_code=1)
    assert "already holds a corpus" in command("convert", clips.manifest, url, exit_code=1)
    command("convert", clips.manifest, url, "--overwrite", "--workers", 1)
    assert {child.key.rpartition("/")[2].replace(".1", "") for child in RemotePath.parse(url).children()} == set(
        folder_bytes(clips.corpus)
    )
    assert_same_batches(load(url), load(clips.corpus))
    gs.write_corpus([{"audio": (long := noise(9_000_000)), "sample_rate": RATE}], url + "-in-parts")
    assert_audio(gs.Corpus(url + "-in-parts"), [long])


def test_faults_change_no_batch_and_an_outage_is_an_error_that_resumes(clips, google, monkeypatch):
    expected = list(load(clips.corpus, epochs=3))
    with emulators.Proxy(google, failing=0.1) as proxy:
        monkeypatch.setenv("GRAINSPEECH_GS_ENDPOINT", proxy.url)
        assert_same_batches(load("gs://speech/data/corpus", epochs=3), expected)
        assert proxy.failures > 9
        monkeypatch.setenv("GRAINSPEECH_RETRY_SECONDS", "3")
        monkeypatch.setenv("GRAINSPEECH_TIMEOUT", "2")
        batches = iter(load("gs://speech/data/corpus", epochs=3))
        found = list(itertools.islice(batches, 2))
        with monkeypatch.context() as outage, refused("gs://speech/data/corpus/audio-", "attempts", "still resumes"):
            outage.setattr(proxy, "failing", 1)
            found.extend(batches)
        resumed = iter(load("gs://speech/data/corpus", epochs=3))
        resumed.set_state(batches.get_state())
        assert_same_batches([*found, *resumed], expected)


@pytest.mark.parametrize("gigabytes", [1, 0.001])
def test_the_cache_spares_requests_and_keeps_to_its_size(clips, google, monkeypatch, here, gigabytes):
    with emulators.Proxy(google, 0, 0) as proxy:
        for name, value in {
            "GRAINSPEECH_GS_ENDPOINT": proxy.url,
            "GRAINSPEECH_CACHE_GB": gigabytes,
            "XDG_CACHE_HOME": here,
        }.items():
            monkeypatch.setenv(name, str(value))
        list(load("gs://speech/data/corpus"))
        proxy.paths.clear()
        assert_same_batches(load("gs://speech/data/corpus", seed=1), load(clips.corpus, seed=1))
    assert any("record" in path for path in proxy.paths) == (gigabytes < 1)
    assert 500_000 < (here / "grainspeech/blocks.sqlite").stat().st_size <= gigabytes * 1e9
