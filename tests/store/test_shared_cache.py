"""One pass for all hosts. Whatever comes from the cache must equal what is worked out with no cache at all."""

import collections
import contextlib
import json
import pickle
import shutil
import threading
import warnings
from pathlib import Path

import emulators
import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from speech_models import chat_tokenizer, whisper_tokenizer

import grainspeech as gs
from grainspeech import targets
from grainspeech.base import passes
from grainspeech.remote.client import client_for
from grainspeech.store import index, stores, tables
from grainspeech.store.cache import parts, writer
from grainspeech.store.column_types import to_python
from helpers import RATE, assert_same_batches, command, noise, refused, write

COUNT = 300
WORDS = ["we", "go", "to", "sea", "at", "dawn", "广州"]
ASK = [{"role": "user", "content": "{audio}"}, {"role": "assistant", "content": "{text}"}]


def example(number):
    words = np.random.default_rng(number).choice(WORDS, 1 + number % 5).tolist()
    items = [{"symbol": word, "start": place / 10, "duration": 0.1} for place, word in enumerate(words)]
    labels = {"text": " ".join(words), "speaker": f"s{number // 20}"}
    turn = {"start": 0, "duration": len(words) / 10, "alignment": {"word": items}, **labels}
    audio = noise(len(words) * RATE // 10 + number, number)
    return {
        "audio": audio,
        "sample_rate": RATE,
        "supervisions": [turn],
        "snr": number if number % 7 else None,
        **labels,
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its index has ten row groups."""
    folder = tmp_path_factory.mktemp("shared") / "corpus"
    gs.write_corpus(map(example, range(COUNT)), folder, workers=1)
    table = pq.read_table(folder / "index.parquet")
    groups = ([column.combine_chunks() for column in table.slice(first, 32).columns] for first in range(0, COUNT, 32))
    index.write_index(folder / "index.parquet", table.schema.remove_metadata(), groups)
    return folder


@pytest.fixture
def machine(here, monkeypatch):
    """Gives a function that moves to a new machine, on which this small corpus counts as a large one."""

    def move_to(name, shared=None):
        monkeypatch.setenv("XDG_CACHE_HOME", str(here / name))
        monkeypatch.setenv("GRAINSPEECH_CACHE", str(shared or ""))
        monkeypatch.setattr(stores, "CACHED_FROM", 0)
        monkeypatch.setattr(stores, "PART_ROWS", 64)
        monkeypatch.setattr(writer.Writer.parts, "__defaults__", (64,))
        monkeypatch.setattr(tables, "WHOLE_BYTES", 1000)
        monkeypatch.setattr(index, "_MOST_JUMPS", 4)

    return move_to


@pytest.fixture
def made(monkeypatch):
    """Counts the entries that this process makes, by their names and by their titles."""
    counts = collections.Counter()
    finish = writer.Writer.finish

    def counted(self):
        name = self._folder.parent.name
        counts.update([name, name.rpartition("-")[0]])
        finish(self)

    monkeypatch.setattr(writer.Writer, "finish", counted)
    return counts


def letters(example, rng):
    return list(example["text"].encode())


LOADERS = {
    "tokens": lambda corpus: (corpus.filter(where="snr > 9"), [gs.Tokens(), gs.Label("speaker")]),
    "cropped": lambda corpus: (corpus.crop(0.25), [gs.Tokens(), gs.Mask(per_speaker=True), targets.Speakers(2, 50)]),
    "joined": lambda corpus: (
        corpus.join(1, by="speaker"),
        [targets.Whisper(whisper_tokenizer(), language="en", timestamps=0.5, previous_text=0.5)],
    ),
    "segments": lambda corpus: (corpus.segments(1).split([0.8, 0.2], stable=True)[0], [gs.Tokens(), gs.Intervals()]),
    "chat": lambda corpus: (corpus[10:], [targets.Chat(chat_tokenizer(), ASK, audio_tokens="ultravox")]),
    "partner": lambda corpus: (
        corpus.with_partner("p", same="speaker"),
        [gs.Label(["speaker", "text"]), gs.Tokens("p.text")],
    ),
    "computed": lambda corpus: (corpus, [gs.Computed("bytes", letters, (None,), "int32", cache_key="utf-8")]),
}


def run(name, folder):
    """A loader's first batches, its state's fingerprint, and the loader."""
    view, fields = LOADERS[name](gs.Corpus(folder))
    loader = gs.Loader(view, gs.Buckets(8, shapes=4), [gs.Audio(), *fields], threads=0, epochs=None)
    return [loader.batches[step] for step in range(5)], iter(loader).get_state()["fingerprint"], loader


@pytest.mark.parametrize("name", LOADERS)
def test_a_second_machine_does_no_pass_and_gets_the_same_batches(name, folder, here, machine, made):
    expected, fingerprint, _ = run(name, folder)
    for host in ("first", "second"):
        machine(host, here / "shared")
        made.clear()
        batches, found, loader = run(name, folder)
        assert_same_batches(batches, expected)
        assert found == fingerprint
        assert bool(made) == (host == "first") and not (here / host).exists()
    assert_same_batches([pickle.loads(pickle.dumps(loader)).batches[3]], expected[3:4])


def test_a_changed_filter_measures_and_tokenises_nothing_again(folder, machine, made):
    machine("host")
    fields = [
        gs.Audio(),
        gs.Tokens(),
        targets.Chat(chat_tokenizer(), ASK),
        targets.Whisper(whisper_tokenizer(), language="en"),
    ]
    for field in fields[1:]:
        for where in ("snr > 9", "snr < 200"):
            gs.Loader(gs.Corpus(folder).filter(where=where), gs.Buckets(8), [fields[0], field])
    assert (made["tokens"], made["lengths"]) == (1, 2)


def test_an_example_that_cannot_be_measured_matters_only_if_it_is_used(folder, machine):
    machine("host")
    corpus = gs.Corpus(folder).with_column("text", ["a"] * (COUNT - 1) + [None])
    fields = [targets.Whisper(whisper_tokenizer(), language="en")]
    assert len(gs.Loader(corpus[:-1], gs.Fixed(COUNT), fields)) == 1
    with refused(repr(corpus.column("id")[-1]), "no text"):
        gs.Loader(corpus[1:], gs.Fixed(4), fields)


def test_a_relabelled_corpus_gets_nothing_stale(folder, here, machine):
    machine("host")
    copy = shutil.copytree(folder, here / "copy")
    before = len(gs.Corpus(copy).join(100, by="speaker")), len(gs.Corpus(copy).filter(where="speaker == 's0'"))
    gs.relabel(copy, {name: {"speaker": "s0"} for name in gs.Corpus(copy).column("id")[:100]})
    after = len(gs.Corpus(copy).join(100, by="speaker")), len(gs.Corpus(copy).filter(where="speaker == 's0'"))
    assert (before, after) == ((15, 20), (11, 100))


def test_the_warnings_of_a_pass_come_again_from_the_cache(folder, here, machine, made):
    for host in ("first", "second"):
        machine(host, here / "shared")
        made.clear()
        with pytest.warns(UserWarning, match="joins only neighbours"):
            gs.Corpus(folder).with_column("side", [0, 1] * (COUNT // 2)).join(100, by="side")
    assert not made


@given(rows=st.lists(st.integers(0, COUNT - 1), min_size=6, max_size=40))
def test_scattered_rows_of_any_column_are_those_of_the_parquet_file(folder, rows):
    table = pq.read_table(folder / "index.parquet")
    opened = index.Index(folder / "index.parquet", "a key")
    opened._jumps = dict.fromkeys(table.column_names, 10**6)
    for field in table.schema:
        found = to_python(opened.take(field.name, np.array(rows)), field)
        assert found == to_python(table[field.name].take(rows), field)
    assert len(opened._copies) == len(table.schema) or len({row // 32 for row in rows}) == 1


def test_a_walk_in_order_makes_no_copy_and_shuffled_batches_decode_no_more_parquet(folder, machine, made, monkeypatch):
    machine("host")
    monkeypatch.setattr(index, "_CACHE_BYTES", 0)
    corpus = gs.Corpus(folder)
    assert [corpus.column("text", [i])[0] for i in range(COUNT)] == [example(i)["text"] for i in range(COUNT)]
    assert not made
    batches = gs.Loader(corpus, gs.Fixed(16), [gs.Computed("bytes", letters, (None,), "uint8", max_length=40)]).batches
    batches[0]
    monkeypatch.setattr(index.Index, "read_group", None)
    for batch in map(batches.__getitem__, range(1, 9)):
        for number, row, length in zip(batch["index"], batch["bytes"], batch["bytes_lengths"], strict=True):
            assert row[:length].tobytes().decode() == example(int(number))["text"]


def test_damage_in_a_large_entry_is_an_error_once_and_never_a_wrong_token(folder, here, machine):
    expected, _, _ = run("tokens", folder)
    machine("host", here / "shared")
    run("tokens", folder)
    (values,) = (here / "shared").glob("tokens-*/values.npy")
    with open(values, "r+b") as file:
        file.seek(5000)
        file.write(b"\xff")
    with refused("in the cache is damaged"):
        run("tokens", folder)
    assert_same_batches(run("tokens", folder)[0], expected)


def test_threads_that_start_together_do_the_work_once(folder, machine, made):
    machine("host")
    threads = [threading.Thread(target=run, args=("tokens", folder)) for _ in range(3)]
    with warnings.catch_warnings():
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert made["tokens"] == 1 and all(
        count == 1 for name, count in made.items() if name.startswith("rows-of-a-column-")
    )


def test_a_slow_pass_shows_a_bar_that_names_the_command(folder, machine, monkeypatch, capsys):
    machine("host")
    run("tokens", folder)
    assert not capsys.readouterr().err
    machine("slow host")
    monkeypatch.setattr(passes, "BAR_AFTER_SECONDS", 0)
    run("tokens", folder)
    assert "Making tokens" in (shown := capsys.readouterr().err) and "plan CONFIG --fill-cache" in shown


def config_of(folder):
    config = {
        "corpus": {"path": str(folder), "segments": 1},
        "batching": {"buckets": {"seconds": 8}},
        "fields": [{"audio": {}}, {"tokens": {}}, {"speakers": {"count": 2, "frame_rate": 50}}],
    }
    return write("loader.yaml", json.dumps(config))


def first_batches(config):
    return map(gs.Loader.from_config(config, threads=0).batches.__getitem__, range(3))


def test_jobs_share_the_filling_and_repeat_no_part(folder, here, machine, made, monkeypatch):
    config = config_of(folder)
    expected = list(first_batches(config))
    saved = collections.Counter()
    save = parts.Parts.save

    def counted(self, place, numbers):
        saved.update((place.name, number) for number in numbers)
        save(self, place, numbers)

    monkeypatch.setattr(parts.Parts, "save", counted)
    reports = []
    for turn in range(30):
        machine(f"job {turn}", here / "shared")
        reports.append(command("plan", config, "--fill-cache", "--workers", 1, "--part", f"{turn % 2}/2", "--json"))
        if not reports[-1]["missing_parts"]:
            break
    assert reports[0]["missing_parts"] == 2 and not reports[-1]["missing_parts"]
    assert set(saved.values()) == {1} and not list((here / "shared/parts").iterdir())
    machine("trainer", here / "shared")
    made.clear()
    assert_same_batches(first_batches(config), expected)
    assert not made


@contextlib.contextmanager
def dask_cluster():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=1, processes=False, host="127.0.0.1", protocol="tcp://", dashboard_address=None
    ) as cluster:
        yield ["--scheduler", cluster.scheduler_address]


@pytest.mark.parametrize(
    "workers", [lambda: contextlib.nullcontext(["--workers", 2]), dask_cluster], ids=["here", "dask"]
)
def test_other_processes_fill_the_cache(workers, folder, here, machine, made):
    config = write(
        "loader.yaml", json.dumps(json.loads(config_of(folder).read_text()) | {"fields": [{"mask": {}}, {"audio": {}}]})
    )
    expected = list(first_batches(config))
    machine("filler", here / "shared")
    with workers() as options:
        assert "has all that this loader needs" in command("plan", config, "--fill-cache", *options)
    machine("trainer", here / "shared")
    made.clear()
    assert_same_batches(first_batches(config), expected)
    assert not made


def test_the_cache_may_be_a_bucket_and_a_machine_fetches_its_tables_once(folder, here, machine, made, monkeypatch):
    config = config_of(folder)
    expected = list(first_batches(config))
    with emulators.moto("speech") as url, emulators.Proxy(url, delay=0, failing=0) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", proxy.url)
        client_for.cache_clear()
        machine("filler", "s3://speech/cache")
        command("plan", config, "--fill-cache", "--workers", 1)
        machine("trainer", "s3://speech/cache")
        made.clear()
        requests = []
        for _ in range(2):
            proxy.paths.clear()
            assert_same_batches(first_batches(config), expected)
            requests.append(sum(path.endswith("/values.npy") for path in proxy.paths))
    assert not made and requests[1] < requests[0]
    assert list(Path("trainer").rglob("table.npy"))


def test_a_shared_cache_that_cannot_be_written_costs_only_a_warning(folder, here, machine):
    expected, _, _ = run("tokens", folder)
    machine("host", write(here / "a file", "") / "cache")
    with pytest.warns(UserWarning, match="cannot be written"):
        assert_same_batches(run("tokens", folder)[0], expected)
    assert list((here / "host").rglob("tokens-*"))


def test_the_options_of_filling_need_it(folder):
    assert "need --fill-cache" in command("plan", folder, "--workers", 2, exit_code=2)
