"""Real processes on loopback, under transformers' Trainer, accelerate and Lightning."""

import collections
import json
import multiprocessing
import signal
import sys

import numpy as np
import pytest
import torch
from emulators import free_port
from scripts import trainers
from speech_models import weights_of

import grainspeech as gs
from grainspeech.torch import TorchLoader
from helpers import ROOT, is_slow, noise

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")


@pytest.fixture(scope="module")
def launch():
    """Runs ranks, and gives the exit code of the last. They are forked from one process that has done the imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["scripts.trainers", "transformers.models.wav2vec2.modeling_wav2vec2"])

    def run(ranks, function, *arguments):
        port = free_port()
        processes = [
            context.Process(target=trainers.as_rank, args=(rank, ranks, port, function, *arguments))
            for rank in range(ranks)
        ]
        try:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=":")
                for process in processes:
                    process.start()
            processes[-1].join(120)
            for process in processes if processes[-1].exitcode == 0 else ():
                process.join(20)
                assert process.exitcode == 0
            return processes[-1].exitcode
        finally:
            for process in processes:  # as a scheduler does with the survivors
                process.kill()

    return run


def rows_seen(log, ranks):
    steps = collections.defaultdict(list)
    for rank in ranks:
        for step, rows in map(json.loads, log.with_suffix(f".{rank}").read_text().splitlines()):
            steps[step] += rows
    return dict(steps)


def planned(corpus):
    batches = TorchLoader(trainers.training_loader(corpus))
    return [batch for _ in range(trainers.EPOCHS) for batch in batches]


def rows_of(batches):
    return {step: batch["index"][batch["valid"]].tolist() for step, batch in enumerate(batches, 1)}


def assert_trained_as_by_a_plain_loop(result, corpus):
    model = trainers.linear()
    optimizer = torch.optim.SGD(model.parameters(), trainers.LEARNING_RATE)
    for batch in planned(corpus):
        optimizer.zero_grad()
        trainers.errors_of(model, batch)[batch["valid"]].mean().backward()
        optimizer.step()
    np.testing.assert_allclose(result["weights"], weights_of(model), rtol=1e-4)
    (batch,) = TorchLoader(gs.Loader(gs.Corpus(corpus), gs.Fixed(60), [gs.Audio(), gs.Label()], shuffle=False))
    errors = trainers.errors_of(model, batch).detach()
    np.testing.assert_allclose([*result["scores"], result["loss"]], [*errors, errors.mean()], rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("train", [trainers.with_transformers, trainers.with_accelerate, trainers.with_lightning])
def test_a_killed_run_resumes_on_other_process_counts(launch, clips, tmp_path, train):
    def run(name, ranks, die_at=None):
        code = launch(ranks, train, trainers.Run(clips.corpus, tmp_path, tmp_path / name, die_at))
        assert code == (-signal.SIGKILL if die_at else 0)
        return rows_seen(tmp_path / name, range(ranks)), None if die_at else np.load(tmp_path / f"{name}.npz")

    expected = rows_of(planned(clips.corpus))
    rows, unbroken = run("unbroken", 2)
    assert rows == expected and len(rows) > 12 and unbroken["index"].tolist() == list(range(60))
    if train is not trainers.with_transformers:  # whose weights test_hf.py checks
        assert_trained_as_by_a_plain_loop(unbroken, clips.corpus)
    assert max(run("killed", 2, die_at=6)[0]) == 6 < len(expected) / 2
    for ranks in (1, 3):
        rows, resumed = run(f"resumed{ranks}", ranks)
        assert rows == {step: listed for step, listed in expected.items() if step > trainers.SAVED_AT}
        for key, values in unbroken.items():
            np.testing.assert_allclose(resumed[key], values, rtol=1e-3, atol=1e-5)


@is_slow
def test_lightning_s_spawned_ranks_each_get_their_slice(clips, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    trainers.with_lightning(trainers.Run(clips.corpus, tmp_path, tmp_path / "log"), "ddp_spawn")
    assert rows_seen(tmp_path / "log", range(2)) == rows_of(planned(clips.corpus))
    assert_trained_as_by_a_plain_loop(np.load(tmp_path / "log.npz"), clips.corpus)


def test_ranks_that_were_given_one_loader_can_each_have_workers(launch, clips, tmp_path):
    batches = TorchLoader(trainers.training_loader(clips.corpus))
    assert launch(2, trainers.with_workers, trainers.Run(clips.corpus, tmp_path, tmp_path / "log"), batches) == 0
    assert rows_seen(tmp_path / "log", range(2)) == rows_of(planned(clips.corpus))


def test_ranks_outside_the_named_group_share_a_batch(launch, clips, tmp_path):
    assert launch(4, trainers.with_groups, trainers.Run(clips.corpus, tmp_path, tmp_path / "log")) == 0
    batches = planned(clips.corpus)
    assert (
        rows_seen(tmp_path / "log", [0, 2])
        == rows_seen(tmp_path / "log", [1, 3])
        == rows_of(batches[: len(batches) // 2])
    )
    assert np.load(tmp_path / "log.npz")["scores"].tolist() == [0, 1, 2] * 20


def test_a_loader_that_would_be_shared_out_twice_is_refused_on_every_rank(launch, clips, tmp_path):
    assert launch(2, trainers.wrapped_wrongly, trainers.Run(clips.corpus, tmp_path, tmp_path / "log")) == 0


@is_slow
def test_a_rank_that_has_only_text_does_not_stop_the_others(launch, here):
    examples = [{"audio": noise(4000), "sample_rate": 16000, "text": "a"}, {"audio": None, "text": "b"}]
    folder = gs.write_corpus(examples, here / "corpus").output
    assert launch(2, trainers.with_text_on_one_rank, trainers.Run(folder, here, here / "log")) == 0
    assert np.isfinite(np.load("log.npz")["loss"])


@is_slow
def test_tensor_parallel_ranks_have_the_losses_of_one_process(launch, here):
    folder = gs.write_corpus([{"audio": None, "text": "a" * count} for count in (1, 5, 9)], here / "corpus").output
    for ranks in (1, 2):
        assert launch(ranks, trainers.with_shared_rows, trainers.Run(folder, here, here / f"log{ranks}")) == 0
    before, after = np.load("log1.npz")["loss"]
    assert after < 0.9 * before and np.load("log2.npz")["loss"] == pytest.approx([before, after], rel=1e-4)
