"""Conversions that are killed, run out of disk, collide, or are spread over machines."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import grainspeech as gs
from grainspeech.store.shard_writer import ShardWriter
from helpers import RATE, command, folder_bytes, noise, refused, write, write_wav

RECORDINGS = 48  # a task takes 16 commands
# Each recording notes that it was read; the one that finds the file `stall` says so and waits.
READ = (
    "echo {0} >> log; if [ {0} = 40 ] && mv stall stalled 2>/dev/null; "
    "then while [ -e stalled ]; do sleep 0.05; done; fi; cat {0}.wav |"
)
CONVERT = ["convert", "data", "out", "--allow-commands"]


@pytest.fixture
def expected(here):
    for number in range(RECORDINGS):
        write_wav(f"{number}.wav", noise(RATE, number))
    write("data/wav.scp", "".join(f"u{number} {READ.format(number)}\n" for number in range(RECORDINGS)))
    assert gs.convert("data", "expected", allow_commands=True, workers=1).shards >= 3
    Path("log").unlink()
    yield folder_bytes("expected")
    (here / "stalled").unlink(missing_ok=True)


def start(*arguments, module="grainspeech"):
    def hear_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    line = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.Popen(
        line,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=hear_ctrl_c,
    )


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def start_until_stalled(*arguments):
    write("stall", "")
    process = start(*CONVERT, *arguments)
    wait_for(lambda: Path("stalled").exists() and any(Path("out/.converting/tasks").glob("[0-9a-f]*")))
    return process


def reads():
    return len(Path("log").read_text().split())


@pytest.mark.parametrize("ending", ["kill all", "kill the parent", "ctrl-c"])
def test_an_ended_conversion_is_no_corpus_and_continues(expected, ending):
    process = start_until_stalled("--workers", 2)
    workers = [child for child in psutil.Process(process.pid).children() if "popen_loky" in str(child.cmdline())]
    assert len(workers) == 2
    if ending == "kill the parent":
        process.kill()
    else:
        os.killpg(process.pid, signal.SIGINT if ending == "ctrl-c" else signal.SIGKILL)
    process.wait(60)
    wait_for(lambda: not any(worker.is_running() and worker.status() != "zombie" for worker in workers))
    Path("stalled").unlink()
    assert "Traceback" not in process.communicate(timeout=60)[1]
    with refused("not a corpus"):
        gs.Corpus("out")
    Path("log").unlink()
    command(*CONVERT, "--workers", 1)
    assert folder_bytes("out") == expected and reads() < RECORDINGS


@pytest.mark.parametrize("renames", [1, 4, 9, 10])
def test_a_kill_among_the_last_renames(expected, renames):
    script = f"""if True:
        import os, grainspeech as gs
        replace, done = os.replace, []
        def die(source, target):
            if os.path.dirname(target).endswith("out") and done.append(1) is None and len(done) == {renames}:
                os._exit(9)
            replace(source, target)
        os.replace = die
        gs.convert("data", "out", allow_commands=True, workers=1)
    """
    if subprocess.run([sys.executable, "-c", script]).returncode == 9:
        with refused("not a corpus"):
            gs.Corpus("out")
        command(*CONVERT, "--workers", 1)
    else:
        assert renames > len(expected)
    assert folder_bytes("out") == expected


def test_a_full_disk(expected, monkeypatch):
    create, made = ShardWriter.__init__, []

    def onto_a_full_device(self, path):
        made.append(path)
        create(self, Path("/dev/full") if len(made) == 3 else path)

    if not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    with monkeypatch.context() as patch, refused("is full", "--codec", "continues"):
        patch.setattr(ShardWriter, "__init__", onto_a_full_device)
        gs.convert("data", "out", allow_commands=True, workers=1)
    assert not Path("out/corpus.json").exists()
    Path("log").unlink()
    command(*CONVERT, "--workers", 1)
    assert folder_bytes("out") == expected and reads() < RECORDINGS / 2


def test_work_before_a_bad_entry_is_kept_and_other_settings_do_not_reuse_it(expected):
    Path("47.wav").rename("aside")
    command(*CONVERT, "--workers", 1, exit_code=1)
    Path("aside").rename("47.wav")
    command(*CONVERT, "--workers", 1, "--sample-rate", 4000, "--part", "0/1")
    Path("log").unlink()
    command(*CONVERT, "--workers", 1)
    assert folder_bytes("out") == expected and reads() < RECORDINGS / 2


def test_a_second_conversion_into_the_folder_is_refused(expected):
    first = start_until_stalled("--workers", 1)
    for options in ((), ("--overwrite",), ("--part", "0/2")):
        assert "Another conversion" in command(*CONVERT, *options, exit_code=1)
    Path("stalled").unlink()
    first.communicate(timeout=120)
    assert first.returncode == 0 and folder_bytes("out") == expected


def test_parts_at_once_and_a_final_step(expected):
    for job in [start(*CONVERT, "--part", f"{part}/5", "--workers", 1) for part in range(5)]:
        assert (job.communicate(timeout=120)[1], job.returncode) == ("", 0)
    assert reads() == RECORDINGS and not Path("out/corpus.json").exists()
    command(*CONVERT)
    assert folder_bytes("out") == expected and reads() == RECORDINGS


def test_a_dask_cluster_that_loses_a_worker(expected):
    from distributed import Client

    quiet = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    processes = [
        start("--port", 0, "--scheduler-file", "cluster.json", *quiet, module="distributed.cli.dask_scheduler")
    ]
    for _ in range(2):
        processes.append(
            start(
                "--scheduler-file",
                "cluster.json",
                "--nthreads",
                1,
                "--no-nanny",
                *quiet,
                module="distributed.cli.dask_worker",
            )
        )
    try:
        with Client(scheduler_file="cluster.json", timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            address = client.scheduler.address
        conversion = start_until_stalled("--scheduler", address)
        stalled = next(
            worker
            for worker in processes[1:]
            if any(
                "= 40 ]" in (line := str(child.cmdline())) and "echo 40" in line
                for child in psutil.Process(worker.pid).children()
            )
        )
        os.killpg(stalled.pid, signal.SIGKILL)
        assert (conversion.communicate(timeout=120)[1], conversion.returncode) == ("", 0)
        assert folder_bytes("out") == expected
    finally:
        for process in processes:
            process.kill()
            process.communicate()
