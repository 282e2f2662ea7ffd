import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

import grainspeech as gs
from grainspeech.cli import main
from helpers import RATE, ROOT, command, is_slow, make_clips, run_python


def test_convert_shows_progress_and_a_summary(here):
    make_clips(here, 4)
    result = CliRunner().invoke(main, ["convert", "train.jsonl", "out", "--sample-rate", "16000", "--progress"])
    assert "4 examples" in result.stdout and "4/4" in result.stderr
    assert gs.Corpus("out")[0]["sample_rate"] == 16000
    assert command("convert", "train.jsonl", "out", "--overwrite", "--json")["examples"] == 4


def test_inspect(clips):
    report, lengths = command("inspect", clips.corpus, "--json"), [len(signal) / RATE for signal in clips.signals]
    assert report["hours"] == pytest.approx(sum(lengths) / 3600)
    assert (report["durations"]["min"], report["durations"]["max"]) == (min(lengths), max(lengths))
    assert report["sample_rates"] == {"8000": 60}
    assert report["columns"]["speaker"] == {"type": "string", "missing": 0, "distinct": 7, "example": "s0"}
    assert "8000 Hz (60)" in command("inspect", clips.corpus)


def test_plan_reports_what_the_loader_then_does(clips, here):
    config = here / "c.yaml"
    config.write_text(
        f"corpus: {{path: {clips.corpus}, filter: {{max_duration: 4}}}}\nbatching: {{fixed: {{size: 8, shapes: 3}}}}"
    )
    report, batches = command("plan", config, "--json"), list(gs.Loader.from_config(config))
    real = sum(batch["audio_lengths"][batch["valid"]].sum() for batch in batches)
    assert report["padding"] == pytest.approx(1 - real / sum(batch["audio"].size for batch in batches))
    assert report["steps_per_epoch"] == len(batches)
    assert report["filler_rows"] == sum((~batch["valid"]).sum() for batch in batches)
    assert {(shape["rows"], shape["samples"]) for shape in report["shapes"]} == {
        batch["audio"].shape for batch in batches
    }
    assert f"filter(max_duration=4.0) drops {sum(len(signal) > 4 * RATE for signal in clips.signals)}" in command(
        "plan", config
    )


def test_bench_on_a_config_or_a_folder(clips):
    report = command("bench", ROOT / "configs/vad_windows.yaml", "--corpus", clips.corpus, "--time", 0.2, "--json")
    assert 0.05 <= report["audio_seconds_per_second"] / report["examples_per_second"] <= 6
    assert "s of audio a second" in command("bench", clips.corpus, "--time", 0.1, "--seconds", 30)


def test_errors_print_without_a_traceback(here):
    done = subprocess.run([sys.executable, "-m", "grainspeech", "inspect", "absent"], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("Error: absent is not a corpus")


@is_slow
def test_demo(here):
    report = json.loads(run_python("-m", "grainspeech", "demo", "--json"))
    assert report["resumed_batches_match"] and report["accuracy"] > 0.9
    assert report["compilations"] == report["shapes"] == 4
    assert not list(here.iterdir())
