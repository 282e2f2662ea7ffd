"""Small inputs, and the checks that several test files share."""

import io
import itertools
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner

import grainspeech as gs
from grainspeech.cli import main

ROOT = Path(__file__).parents[1]
RATE = 8000
GOLDEN = Path(os.environ.get("GRAINSPEECH_GOLDEN", ROOT / "tests" / "golden"))
needs_models = pytest.mark.skipif(
    not os.environ.get("GRAINSPEECH_MODELS"), reason="GRAINSPEECH_MODELS=1 downloads models"
)
is_slow = pytest.mark.skipif(not os.environ.get("GRAINSPEECH_SLOW"), reason="GRAINSPEECH_SLOW=1 adds the slowest")


def noise(samples, seed=0, channels=None):
    shape = (samples, channels) if channels else samples
    return np.random.default_rng(seed).integers(-8000, 8000, shape, dtype=np.int16)


def tone(samples, rate=RATE, hertz=300):
    return (0.5 * np.sin(2 * np.pi * hertz * np.arange(samples) / rate)).astype(np.float32)


def audio_bytes(signal, rate=RATE, format="WAV", subtype=None):
    file = io.BytesIO()
    soundfile.write(file, signal, rate, format=format, subtype=subtype)
    return file.getvalue()


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_wav(path, signal, rate=RATE, subtype=None):
    return write(path, audio_bytes(signal, rate, subtype=subtype))


def write_jsonl(path, rows):
    return write(
        path, "".join((row if isinstance(row, str) else json.dumps(row, ensure_ascii=False)) + "\n" for row in rows)
    )


def write_tar(path, members, mode="w", format=tarfile.PAX_FORMAT):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, format=format) as tar:
        for name, content in members.items() if isinstance(members, dict) else members:
            if isinstance(content, tarfile.TarInfo):
                content.name = name
                tar.addfile(content)
                continue
            content = content.encode() if isinstance(content, str) else content
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return Path(path)


def write_yesno(folder):
    """As Lhotse's recipe wants it: sixty files, each named by its eight words. Gives their samples by name."""
    signals = {"_".join(f"{number:08b}"): noise(800, number) for number in range(60)}
    for name, signal in signals.items():
        write_wav(folder / f"{name}.wav", signal)
    return signals


class Clips(NamedTuple):
    manifest: Path
    corpus: Path
    signals: list
    rows: list


def make_clips(folder, count, longest=1.0, shortest=0.05):
    lengths = np.random.default_rng(count).integers(shortest * RATE, longest * RATE, count, endpoint=True)
    signals = [noise(length, seed) for seed, length in enumerate(lengths)]
    rows = []
    for i, signal in enumerate(signals):
        write_wav(folder / f"wavs/clip{i}.wav", signal)
        labels = {"label": "abc"[i % 3], "speaker": f"s{i % 7}", "snr": i / 2}
        rows.append({"audio_filepath": f"wavs/clip{i}.wav", "duration": len(signal) / RATE, **labels})
    return Clips(write_jsonl(folder / "train.jsonl", rows), folder / "corpus", signals, rows)


def converted(inputs, **options):
    """Converts into a new folder under the working directory, and opens it."""
    return gs.Corpus(gs.convert(inputs, tempfile.mkdtemp(prefix="corpus-", dir="."), **options).output)


def corpus_of_signals(signals, rate=RATE, subtype=None, **columns):
    folder = Path(tempfile.mkdtemp(dir="."))
    rows = []
    for i, signal in enumerate(signals):
        write_wav(folder / f"{i}.wav", signal, rate[i] if isinstance(rate, list) else rate, subtype)
        rows.append({"audio_filepath": f"{i}.wav", **{key: values[i] for key, values in columns.items()}})
    return converted(write_jsonl(folder / "m.jsonl", rows))


def written(examples, **options):
    """Writes dicts to a new folder under the working directory, and opens it."""
    return gs.Corpus(
        gs.write_corpus(examples, tempfile.mkdtemp(prefix="corpus-", dir="."), workers=1, **options).output
    )


def one_batch(corpus, *fields, **options):
    """Every example, in order."""
    return gs.Loader(corpus, gs.Fixed(len(corpus)), fields, shuffle=False, threads=0, **options).batches[0]


def real_durations(shared_data, name):
    return np.random.default_rng(0).permutation(np.loadtxt(shared_data / "durations" / f"{name}.txt.gz"))


def librispeech_clips(real_data):
    """Paths, with the transcript where the data has one."""
    wenet, formats, lhotse = real_data("wenet") / "test/resources", real_data("formats"), real_data("lhotse")
    return {
        wenet / "librispeech-1995-1837-0001.wav": (wenet / "dataset/text").read_text().splitlines()[1].split(" ", 1)[1],
        formats / "wav/61-70968-0000.flac": (formats / "lab/61-70968-0000.lab").read_text().strip(),
        **dict.fromkeys(sorted([*lhotse.rglob("2412-*.flac"), *lhotse.rglob("libri-1088-134315-0000.wav")])),
    }


def pcm(audio):
    """float32 samples in 16-bit units."""
    return np.asarray(audio, np.float64) * 32768


def assert_audio(corpus, signals):
    assert len(corpus) == len(signals)
    for example, signal in zip(corpus, signals, strict=True):
        np.testing.assert_array_equal(pcm(example["audio"]), signal)


def assert_same_batches(found, expected):
    found, expected = list(found), list(expected)
    assert len(found) == len(expected) > 0
    for one, other in zip(found, expected, strict=True):
        assert one.keys() == other.keys()
        for key in one:
            np.testing.assert_array_equal(np.asarray(one[key]), np.asarray(other[key]), strict=True)


def folder_bytes(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def tree_bytes(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def refused(*patterns):
    """Expects one of our errors, whose message matches each pattern somewhere."""
    return pytest.raises(gs.GrainspeechError, match="(?s)" + "".join(f"(?=.*{pattern})" for pattern in patterns))


def run_python(*arguments, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=240, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def command(*arguments, exit_code=0):
    """Runs the command line in this process. Gives the parsed report with --json, and else all output."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output


def assert_one_bad_entry(inputs, *patterns, rest=1):
    """It stops a conversion; when skipped, it is reported and the rest convert."""
    with refused(*patterns):
        converted(inputs)
    summary = gs.convert(inputs, tempfile.mkdtemp(dir="."), on_error="skip")
    assert (summary.skipped, summary.examples) == (1, rest)
    assert all(re.search(pattern, " ".join(json.loads(summary.report.read_text()).values())) for pattern in patterns)


def prefetch_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("grainspeech")]


def check_guarantees(corpus, batching, fields=None, hosts=3, exactly_once=True, **options):
    """What every batching, view and field must keep: coverage, static shapes, any hosts, any resume step."""

    def loader(**more):
        return gs.Loader(corpus, batching, fields, epochs=2, **options, **more)

    whole = loader(threads=0)
    batches, steps = list(whole), whole.steps_per_epoch
    assert len(batches) == len(whole) == 2 * steps
    for epoch in (batches[:steps], batches[steps:]) if exactly_once else ():
        assert sorted(i for batch in epoch for i in batch["index"][batch["valid"]]) == list(range(len(corpus)))
    specs = [{key: (spec.shape, spec.dtype) for key, spec in batch.items()} for batch in whole.specs()]
    assert all({key: (array.shape, array.dtype) for key, array in batch.items()} in specs for batch in batches)

    iterator = iter(whole)
    resume_at = steps - 1
    list(itertools.islice(iterator, resume_at))
    state = json.loads(json.dumps(iterator.get_state()))
    iterators = [iter(loader(shard=(host, hosts), threads=host % 4)) for host in range(hosts)]
    for iterator in iterators:
        iterator.set_state(state)
    for batch, *slices in zip(batches[resume_at:], *iterators, strict=True):
        rows = len(batch["valid"])
        for key, values in batch.items():
            assert len({part[key].shape for part in slices}) == 1
            np.testing.assert_array_equal(np.concatenate([part[key] for part in slices])[:rows], values)
        assert not np.concatenate([part["valid"] for part in slices])[rows:].any()
    return batches


def golden_cases(peer, name, only=None):
    cases = [case for case in golden_file(peer, name)["cases"] if only in (None, case["name"])]
    return pytest.mark.parametrize("case", cases, ids=[case["name"] for case in cases])


def golden_file(peer, name):
    return json.loads((GOLDEN / peer / f"{name}.json").read_text())


def golden_signal(signal):
    """The 16-bit samples that a golden file's signal object describes, as (samples, channels)."""
    i = np.arange(signal["n"])[:, None]
    if signal["kind"] == "ramp":
        values = (signal["start"] + signal["step"] * i + 1000 * np.arange(signal["channels"]) + 32768) % 65536 - 32768
    elif signal["kind"] == "noise":
        amplitude, shape = signal["amp"], (signal["n"], signal["channels"])
        low, high = signal.get("active", (0, signal["n"]))
        values = np.random.RandomState(signal["seed"]).randint(-amplitude, amplitude + 1, shape) * (
            (low <= i) & (i < high)
        )
    else:
        values = np.rint(sum(level * np.sin(2 * np.pi * hertz * i / signal["sr"]) for hertz, level in signal["parts"]))
    return values.astype(np.int16)


def write_golden_files(files):
    for name, signal in files.items():
        write_wav(name, golden_signal(signal), signal["sr"])
