"""Buckets that fail, refuse or redirect, and sources of credentials: all emulators and mocks on loopback."""

import datetime
import json
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import emulators
import numpy as np
import pytest

import grainspeech as gs
from grainspeech.conversion import task_plan as plan
from grainspeech.remote import credentials
from grainspeech.remote.client import client_for
from grainspeech.remote.files import RemoteFile
from grainspeech.remote.paths import RemotePath, upload
from grainspeech.store import shards, tables
from helpers import RATE, assert_audio, folder_bytes, is_slow, noise, refused, write, write_jsonl, write_wav


@pytest.fixture(scope="module")
def amazon():
    with emulators.moto("speech") as url:
        yield url


@pytest.fixture
def proxy(amazon, here, monkeypatch):
    with emulators.Proxy(amazon, delay=0, failing=0) as proxy:
        for name in ("AWS_ENDPOINT_URL_S3", "GRAINSPEECH_GS_ENDPOINT"):
            monkeypatch.setenv(name, proxy.url)
        monkeypatch.setenv("XDG_CACHE_HOME", str(here / "cache"))
        monkeypatch.setenv("GRAINSPEECH_RETRY_SECONDS", "20")
        client_for.cache_clear()
        yield proxy


def manifest(count, samples, name="m"):
    rows = [{"audio_filepath": str(write_wav(f"{name}{i}.wav", noise(samples, i)))} for i in range(count)]
    return write_jsonl(f"{name}.jsonl", rows)


def bucket_bytes(url):
    folder = RemotePath.parse(url)
    names = [child.key.rpartition("/")[2] for child in folder.children()]
    return {name: RemoteFile(folder / name).read() for name in names}


@is_slow
def test_a_conversion_killed_three_times_equals_a_local_one_and_keeps_few_shards(proxy, monkeypatch):
    inputs, held, puts, running = manifest(10, 2_200_000), [], [], []
    assert gs.convert(inputs, "local", workers=1).shards == 10

    def watch(method, path, headers):
        if method == "PUT":
            puts.append(name := path.rpartition("/")[2])
            held.append(len(list(Path("cache").rglob("*.array_record"))))
            if name == fatal:
                running[-1].kill()

    proxy.intercept, proxy.failing = watch, 0.1
    monkeypatch.setenv("GRAINSPEECH_TIMEOUT", "1")
    line = [sys.executable, "-m", "grainspeech", "convert", inputs, "s3://speech/killed", "--workers", "1"]
    for fatal in ("audio-00002.array_record", "audio-00007.array_record", "index.parquet", None):
        running.append(subprocess.Popen(line))
        assert running[-1].wait(120) == (-9 if fatal else 0)
    proxy.failing = 0
    assert bucket_bytes("s3://speech/killed") == folder_bytes("local")
    assert proxy.failures and max(held) <= 2 and not list(Path("cache").rglob("*.array_record"))
    assert puts.index("audio-00002.array_record") > max(i for i, name in enumerate(puts) if "-00001" in name)


def test_an_overwrite_that_stops_leaves_the_old_corpus_and_a_changed_input_is_not_mixed_in(proxy, monkeypatch):
    monkeypatch.setattr(plan, "_TASK_BYTES", (1, 1))
    url, inputs = "s3://speech/overwritten", manifest(4, 900)
    gs.convert(manifest(2, 700, "old"), url, workers=1)
    proxy.intercept = lambda method, path, _: (403, "") if method == "PUT" and path.endswith("corpus.json") else None
    with refused("was refused"):
        gs.convert(inputs, url, overwrite=True, workers=1)
    assert_audio(gs.Corpus(url), [noise(700, i) for i in range(2)])
    del proxy.intercept
    write(inputs, inputs.read_text().partition("\n")[2])  # every shard now has another number
    gs.convert(inputs, url, overwrite=True, workers=1)
    assert_audio(gs.Corpus(url), [noise(900, i) for i in range(1, 4)])
    assert sum(name.endswith(".array_record") for name in bucket_bytes(url)) == 3


def test_read_only_credentials_are_refused_before_any_work(proxy):
    proxy.intercept = lambda method, *_: (403, "AccessDenied") if method == "PUT" else None
    with refused(r"\.uploading was refused"):
        gs.convert(write("m.jsonl", '{"audio_filepath": "never looked for.wav"}'), "s3://speech/read-only")


def test_one_part_of_an_upload_and_a_request_timeout_are_tried_again(proxy):
    faults = {"partNumber=2": (503, ""), "small": (400, "<Code>RequestTimeout</Code>")}
    proxy.intercept = lambda _, path, __: next((faults.pop(key) for key in list(faults) if key in path), None)
    files = {write("a", noise(9_000_000).tobytes()): "large", write("b", "b"): "small"}
    upload(files, RemotePath.parse("s3://speech/parts"))
    assert [sum(f"partNumber={number}" in path for path in proxy.paths) for number in (1, 2)] == [1, 2]
    assert not faults and bucket_bytes("s3://speech/parts") == {name: file.read_bytes() for file, name in files.items()}


def test_the_wrong_region_is_named_at_once(proxy):
    proxy.intercept = lambda *_: (301, "<Code>PermanentRedirect</Code>")
    with refused("another region", "AWS_REGION"):
        gs.Corpus("s3://speech/elsewhere")
    assert len(proxy.paths) <= 2


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_is_told_to_spawn(proxy):
    gs.convert(manifest(1, 700), "s3://speech/forked", workers=1)
    corpus, (receiver, sender) = gs.Corpus("s3://speech/forked"), multiprocessing.Pipe()

    def read():
        try:
            corpus[0]
        except gs.GrainspeechError as error:
            sender.send(str(error))

    multiprocessing.get_context("fork").Process(target=read, daemon=True).start()
    assert receiver.poll(30) and '"spawn"' in receiver.recv()


@pytest.fixture
def signed(proxy, monkeypatch, here):
    """The URL of a corpus, with no credentials left in the environment."""
    gs.convert(manifest(1, 700), url := f"s3://speech/{here.name}", workers=1)
    for name in ("GRAINSPEECH_ANONYMOUS", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(here))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return url


def test_a_profile_in_dot_aws_signs_the_requests(signed, proxy, monkeypatch):
    write(".aws/credentials", "[work]\naws_access_key_id = OFWORK\naws_secret_access_key = dummy\n")
    write(".aws/config", "[profile work]\nregion = eu-west-3\n")
    monkeypatch.setenv("AWS_PROFILE", "play")
    with refused("AWS profile 'play'"):
        gs.Corpus(signed)
    monkeypatch.setenv("AWS_PROFILE", "work")
    seen = []
    proxy.intercept = lambda method, path, headers: seen.append(headers["Authorization"])
    assert_audio(gs.Corpus(signed), [noise(700)])
    assert seen and all("OFWORK/" in line and "/eu-west-3/" in line for line in seen)


def test_googles_external_account_gets_its_token(signed, proxy, monkeypatch):
    account = {
        "type": "external_account",
        "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/p/providers/q",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{proxy.url}/exchange",
        "credential_source": {"file": str(write("subject", "dummy").absolute())},
    }
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(write("account.json", json.dumps(account))))
    answer, seen = [(404, "gone")], []
    proxy.intercept = lambda _, path, headers: (
        answer[0] if path == "/exchange" else seen.append(headers["Authorization"])
    )
    with refused("account.json gave no credentials"):
        gs.Corpus(signed.replace("s3:", "gs:"))
    answer[0] = 200, json.dumps({"access_token": "granted", "expires_in": 3600})
    assert_audio(gs.Corpus(signed.replace("s3:", "gs:")), [noise(700)])
    assert set(seen) == {"Bearer granted"}


def test_a_404_from_the_machines_role_is_not_a_missing_corpus(signed, proxy, monkeypatch):
    for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"):
        monkeypatch.setenv(name, proxy.url.removeprefix("http://"))
    proxy.intercept = lambda _, path, __: (404, "") if "computeMetadata" in path else None
    with refused("was refused", "credentials"):
        gs.Corpus(signed.replace("s3:", "gs:"))


def test_a_mounted_bucket_that_cannot_rename_folders_takes_a_conversion(here, monkeypatch):
    def for_files_only(move):
        def call(source, target):
            if os.path.isdir(source):
                raise OSError(24, "Too many open files")  # as gcsfuse says it
            move(source, target)

        return call

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, for_files_only(getattr(os, name)))
    assert_audio(gs.Corpus(gs.convert(manifest(2, 700), "out", workers=1).output), [noise(700, i) for i in range(2)])


@is_slow
def test_large_tables_cost_one_more_request_for_each_example(proxy, monkeypatch):
    monkeypatch.setattr(tables, "WHOLE_BYTES", 20_000)
    monkeypatch.setattr(tables, "_HELD_PAGES", 1)
    examples = ({"audio": np.full(8, i, np.int16), "sample_rate": RATE} for i in range(12_000))
    gs.write_corpus(examples, "s3://speech/large", workers=1)
    batches = gs.Loader(gs.Corpus("s3://speech/large"), gs.Fixed(20), [gs.Audio(dtype="int16")], threads=0).batches
    proxy.paths.clear()
    for batch in map(batches.__getitem__, range(5)):
        assert (batch["audio"][:, 0] == batch["index"]).all()
    assert sum("spans" in path for path in proxy.paths) <= 4 and sum("blocks" in path for path in proxy.paths) > 20


def test_an_index_that_is_replaced_by_one_of_the_same_size_is_not_read(proxy):
    url = "s3://speech/relabelled"
    for folder, text in (("old", "cat"), ("new", "dog")):
        gs.write_corpus([{"audio": noise(700), "sample_rate": RATE, "text": text}], folder, workers=1)
    upload({path: path.name for path in Path("old").iterdir()}, RemotePath.parse(url))
    file = RemoteFile(RemotePath.parse(f"{url}/index.parquet"))
    corpus = gs.Corpus(url)
    corpus._view.stores.parts[0].index._remote.hold([])  # as of a large index, only the footer was read
    assert Path("new/index.parquet").stat().st_size == file.size
    upload({Path("new/index.parquet"): "index.parquet"}, RemotePath.parse(url))
    with refused("index.parquet was replaced"):
        corpus.column("text")


@pytest.mark.parametrize("is_a_race", [False, True])
def test_a_second_machine_cannot_convert_into_the_same_folder(proxy, monkeypatch, here, is_a_race):
    url, inputs = f"s3://speech/{here.name}", manifest(2, 700)
    proxy.intercept = lambda method, path, _: (403, "") if path.endswith("corpus.json") and method == "PUT" else None
    with refused("was refused"):
        gs.convert(inputs, url, workers=1)
    before = bucket_bytes(url)
    hidden = [(404, "")] if is_a_race else []  # as if it had looked just before the first one wrote
    proxy.intercept = lambda _, path, __: hidden.pop() if hidden and path.endswith(".uploading") else None
    with monkeypatch.context() as other, refused("Another conversion", r"delete .*\.uploading"):
        other.setenv("XDG_CACHE_HOME", str(here / "other machine"))
        gs.convert(manifest(2, 900, "other"), url, workers=1, overwrite=True)
    assert bucket_bytes(url) == before and not hidden
    gs.convert(inputs, url, workers=1)
    assert_audio(gs.Corpus(url), [noise(700, i) for i in range(2)])


def test_each_part_uploads_its_own_shards(proxy, monkeypatch):
    monkeypatch.setattr(plan, "_TASK_BYTES", (1, 1))
    monkeypatch.setattr(shards, "MOST_LISTED", 2)
    url, inputs = "s3://speech/in-parts", manifest(5, 700)
    write("m2.wav", "no audio, so this task has no shard")
    for part, numbers in ((1, [1, 3]), (0, [0, 1, 3, 4])):
        gs.convert(inputs, url, part=(part, 2), workers=1, on_error="skip")
        assert sorted(bucket_bytes(url)) == [".uploading", *(f"audio-{number:05d}.array_record" for number in numbers)]
        assert len(list(Path("cache").rglob("*.array_record"))) == (part == 0)  # only the empty one stays
    proxy.paths.clear()
    gs.convert(inputs, url, workers=1, on_error="skip")
    assert not any("array_record" in path for path in proxy.paths)
    assert_audio(gs.Corpus(url), [noise(700, i) for i in (0, 1, 3, 4)])


def test_credentials_that_expire_are_renewed_and_the_request_is_tried_again(signed, proxy, monkeypatch):
    """The process gives keys that end within the ten minutes in which boto3 asks for new ones."""
    monkeypatch.setattr(credentials, "_AMAZON_LIFETIME", credentials._AMAZON_LIFETIME - datetime.timedelta(seconds=9.8))
    expiry = (datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=8)).isoformat()

    def issue(key):
        write("new.json", json.dumps({"Version": 1, "AccessKeyId": key, "SecretAccessKey": "x", "Expiration": expiry}))
        os.replace("new.json", "keys.json")

    issue("FIRST")
    write(".aws/config", f"[default]\nregion = us-east-1\ncredential_process = cat {Path('keys.json').absolute()}\n")
    assert len(gs.Corpus(signed)) == 1
    issue("SECOND")
    expired = 400, "<Code>ExpiredToken</Code>"
    proxy.intercept = lambda _, __, headers: expired if "FIRST/" in headers["Authorization"] else None
    assert_audio(gs.Corpus(signed), [noise(700)])
    faults = [expired] * 3
    proxy.intercept = lambda *_: faults.pop() if faults else None
    assert_audio(gs.Corpus(signed), [noise(700)])
    assert not faults
