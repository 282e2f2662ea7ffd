"""Early breaks, failures and Ctrl-C."""

import signal
import subprocess
import sys
import threading

import pytest

import grainspeech as gs
from grainspeech.jax import JaxLoader
from grainspeech.loading.prefetch import Prefetcher
from grainspeech.torch import TorchLoader
from helpers import prefetch_threads


@pytest.mark.parametrize("wrap", [lambda loader: loader, JaxLoader, TorchLoader])
def test_leaving_a_loop_leaves_no_thread(corpus, wrap):
    loader = wrap(gs.Loader(corpus, gs.Fixed(2), epochs=None, threads=4))
    for _ in loader:
        assert prefetch_threads()
        break
    assert not prefetch_threads()


def test_threads_of_an_idle_iterator_end_and_come_back(corpus):
    batches = iter(gs.Loader(corpus, gs.Fixed(2), shuffle=False))
    next(batches)
    for thread in prefetch_threads():
        thread.join(30)
    assert not prefetch_threads()
    assert [batch["index"][0] for batch in batches] == list(range(2, 60, 2))


@pytest.mark.parametrize("threads", [0, 1, 3])
def test_a_failed_step_is_raised_in_its_turn_and_not_skipped(threads):
    failing = {2}

    def make(step, checkpoint):
        if step in failing:
            raise OSError("flaky")
        return step

    steps = Prefetcher(make, 0, 6, threads, 4)
    assert [next(steps), next(steps)] == [0, 1]
    for _ in range(2):
        with pytest.raises(OSError, match="flaky"):
            next(steps)
    assert steps.step == 2 and not prefetch_threads()
    failing.clear()
    assert list(steps) == [2, 3, 4, 5]


def test_a_long_batch_stops_at_its_next_checkpoint():
    started = threading.Event()

    def never_finish(step, checkpoint):
        started.set()
        while True:
            checkpoint()

    steps = Prefetcher(never_finish, 0, 9, 1, 2)
    steps.start()
    assert started.wait(30)
    steps.pause()
    assert not prefetch_threads()


def test_ctrl_c_ends_the_process_and_its_threads(clips):
    script = """if True:
        import signal, sys, threading, grainspeech as gs
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            for step, _ in enumerate(gs.Loader(gs.Corpus(sys.argv[1]), gs.Buckets(100), epochs=None, threads=4)):
                if step == 5:
                    print("running", flush=True)
        except KeyboardInterrupt:
            pass
        print(threading.active_count())
    """
    with subprocess.Popen([sys.executable, "-c", script, clips.corpus], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "running\n"
        process.send_signal(signal.SIGINT)
        try:
            assert process.communicate(timeout=60)[0] == "1\n"
        finally:
            process.kill()
    assert process.returncode == 0
