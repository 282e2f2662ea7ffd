"""Real processes: a job is killed on two ranks and finished on three."""

import os
import subprocess
import sys
from pathlib import Path

import emulators
import pytest

import grainspeech as gs
from grainspeech.remote.paths import RemotePath
from grainspeech.store.folders import file_names, locate, read_file
from helpers import ROOT, is_slow, tree_bytes

SCRIPT = ROOT / "tests/scripts/annotate_rank.py"
TASK_EXAMPLES = 4  # two batches of two


def run(launcher, ranks, *arguments, **settings):
    port = emulators.free_port()
    lines = [[SCRIPT, launcher, *arguments, rank, ranks, port] for rank in range(ranks)]
    if launcher == "torchrun":
        options = f"-m torch.distributed.run --nproc-per-node {ranks} --master-addr 127.0.0.1 --master-port {port}"
        lines = [[*options.split(), SCRIPT, launcher, *arguments]]
    processes = [subprocess.Popen([sys.executable, *map(str, line)], env=os.environ | settings) for line in lines]
    try:
        return [process.wait(200) for process in processes]
    finally:
        for process in processes:
            process.kill()


def logged(name):
    return sorted(map(int, Path(name).read_text().split()))


def check_killed_and_finished(launcher, corpus, output):
    assert run("shard", 1, corpus, "unbroken", "unbroken.log") == [0]
    assert all(run(launcher, 2, corpus, output, "killed.log", DIE_AT="6"))
    finished = [int(name[:5]) for name in file_names(locate(output) / ".annotating") if name[0].isdigit()]
    assert 0 < len(finished) <= 4 and "layer.json" not in file_names(locate(output))
    assert not any(run(launcher, 3, corpus, output, "resumed.log"))
    assert logged("resumed.log") == [index for index in range(60) if index // TASK_EXAMPLES not in finished]
    folder = locate(output)
    assert {name: read_file(folder / name) for name in file_names(folder)} == tree_bytes("unbroken")
    assert gs.Corpus(corpus).with_layer(output)[7]["peak"] == gs.Corpus(corpus)[7]["audio"].max()


@pytest.mark.parametrize("launcher", ["shard", *(pytest.param(name, marks=is_slow) for name in ("torchrun", "jax"))])
def test_a_killed_job_ends_with_the_bytes_of_an_unbroken_one(clips, here, launcher):
    check_killed_and_finished(launcher, clips.corpus, "layer")


@is_slow
def test_so_does_one_from_a_bucket_into_a_bucket(corpus, here, monkeypatch):
    with emulators.moto("speech") as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", url)
        remote = corpus.write("s3://speech/corpus", workers=1)
        check_killed_and_finished("shard", "s3://speech/corpus", "s3://speech/layer")
        labelled = remote.with_layer("s3://speech/layer")
        assert labelled[9]["codes"].tolist() == (corpus[9]["audio"][::160] * 32768).tolist()
        assert labelled[9:].write("copy", workers=1)[0]["codes"].tolist() == labelled[9]["codes"].tolist()
        assert not file_names(RemotePath.parse("s3://speech/layer/.annotating"))
