"""How many requests and bytes a loader costs, with runs and without, against an emulator on loopback."""

import itertools
import pickle
import shutil
import threading

import emulators
import numpy as np
import pytest
import yaml

import grainspeech as gs
from grainspeech.loader import schedule_of
from grainspeech.store import layout
from grainspeech.store.remote_blocks import find_blocks, join_blocks, places_of
from helpers import RATE, assert_same_batches, command, noise, refused, write

pytestmark = pytest.mark.usefixtures("here")
COUNT = 600
FIELDS = [gs.Audio(), gs.Tokens(), gs.Array("codes")]


def made_examples():
    for number, frames in enumerate(np.random.default_rng(0).integers(10, 30, COUNT).tolist()):
        yield {
            "audio": noise(frames * RATE // 50, number),
            "sample_rate": RATE,
            "codes": np.full((frames, 100), number, np.float32),
            "text": "ab" * (number % 9 + 1),
            "speaker": f"s{number // 20}",
        }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("google") / "speech"
    gs.write_corpus(made_examples(), folder / "plain", frame_rates={"codes": 50}, workers=1)
    gs.Corpus(folder / "plain").write(folder / "runs", layout="runs", workers=1)
    shard = shutil.copytree(folder / "runs", folder / "damaged") / "audio-00000.array_record"
    data = bytearray(shard.read_bytes())
    data[1_000_000] ^= 1
    shard.write_bytes(data)
    return folder


@pytest.fixture(scope="module")
def google(folder):
    with emulators.fake_gcs(folder.parent) as url:
        yield url


@pytest.fixture
def proxy(google, monkeypatch):
    """It notes the ranges of shards in `ranges`. A twin of a late request counts once."""
    with emulators.Proxy(google, delay=0, failing=0) as proxy:
        monkeypatch.setenv("GRAINSPEECH_GS_ENDPOINT", proxy.url)
        proxy.ranges = set()
        proxy.intercept = lambda _, path, headers: "record" in path and proxy.ranges.add((path, headers["Range"]))
        yield proxy


def bytes_of(ranges):
    return sum(int(last) + 1 - int(first) for first, last in (text[6:].split("-") for _, text in ranges))


def load(path, change=lambda corpus: corpus, fields=FIELDS, **options):
    return gs.Loader(change(gs.Corpus(path)), gs.Buckets(4, 2, rows_multiple=3, run_length=16), fields, **options)


@pytest.mark.parametrize("hosts", [1, 3])
def test_runs_cost_few_requests_and_no_spare_bytes(folder, proxy, hosts):
    for host in range(hosts):
        remote = load("gs://speech/runs", shard=(host, hosts))
        assert_same_batches(remote, load(folder / "runs", shard=(host, hosts)))
        assert not schedule_of(remote).batches.run_buffer.size
    stored = sum(path.stat().st_size for path in (folder / "runs").glob("*.array_record"))
    assert len(proxy.ranges) < 2 * COUNT / 8 and bytes_of(proxy.ranges) < 1.1 * stored
    assert remote.corpus._view.stores.blocks_read["python"] == 0


VIEWS = {
    "filter": lambda corpus: corpus.filter(where="speaker != 's3'", max_duration=0.5),
    "crop": lambda corpus: corpus.crop(0.3),
    "speed": lambda corpus: corpus.speeds([0.9]),
    "mix": lambda corpus: gs.Mix([corpus.filter(max_duration=0.4), corpus.filter(min_duration=0.3), corpus]),
}


@pytest.mark.parametrize("change", VIEWS.values(), ids=VIEWS)
def test_views_and_mixes_are_read_in_runs(folder, proxy, change):
    fields = [gs.Audio(), gs.Label("speaker"), gs.Array("codes")]
    expected = list(load(folder / "runs", change, fields, steps_per_epoch=48))
    assert_same_batches(load("gs://speech/runs", change, fields, steps_per_epoch=48), expected)
    assert len(proxy.ranges) < 2 * sum(batch["valid"].sum() for batch in expected) / 5


@pytest.mark.parametrize("limit", [0, 200_000, 2_000_000])
def test_the_batches_are_the_same_at_any_limit_and_the_buffer_keeps_to_it(folder, proxy, monkeypatch, limit):
    monkeypatch.setenv("GRAINSPEECH_BUFFER_GB", str(limit / 1e9))
    remote = pickle.loads(pickle.dumps(load("gs://speech/runs", steps_per_epoch=20)))
    buffer, sizes = schedule_of(remote).batches.run_buffer, []
    count = proxy.intercept
    proxy.intercept = lambda *request: sizes.append(buffer.size) or count(*request)
    assert_same_batches(remote, load(folder / "runs", steps_per_epoch=20))
    assert limit / 20 <= max(sizes) <= limit


def test_a_state_resumes_on_other_hosts_through_faults_and_an_outage(folder, proxy, monkeypatch):
    expected = list(load(folder / "runs"))
    proxy.failing = 0.1
    batches = iter(load("gs://speech/runs"))
    found = list(itertools.islice(batches, 21))
    hosts = [iter(load("gs://speech/runs", shard=(host, 3), prefetch=2)) for host in range(3)]
    for host in hosts:
        host.set_state(batches.get_state())
    batches.close()
    with monkeypatch.context() as outage, refused("attempts", "still resumes"):
        outage.setenv("GRAINSPEECH_RETRY_SECONDS", "0")
        outage.setenv("GRAINSPEECH_TIMEOUT", "0.2")
        outage.setattr(proxy, "failing", 1)
        next(hosts[0])
    for whole, *parts in zip(expected[21:], *hosts, strict=True):
        found.append({key: np.concatenate([part[key] for part in parts])[: len(whole[key])] for key in whole})
    assert_same_batches(found, expected)
    assert sorted(np.concatenate([batch["index"][batch["valid"]] for batch in found])) == list(range(COUNT))


def test_damage_in_a_run_costs_only_its_example(folder, proxy):
    remote, local = (load(path, on_error="skip") for path in ("gs://speech/damaged", folder / "damaged"))
    with pytest.warns(UserWarning, match="fails its checksum"):
        assert_same_batches(remote, local)
    assert len(remote.damaged) == 1


def test_a_corpus_without_the_layout_is_told_the_cure(folder, proxy):
    batching = gs.Buckets(3, shapes=8, run_length=16)
    loader = gs.Loader(gs.Corpus("gs://speech/plain"), batching, steps_per_epoch=3)
    with pytest.warns(UserWarning, match='layout="runs"'):
        assert_same_batches(loader, gs.Loader(gs.Corpus(folder / "plain"), batching, steps_per_epoch=3))


def test_arrays_and_partners_are_requested_together_with_the_audio(folder, proxy):
    def batch(path):
        view = gs.Corpus(path).with_partner("other")
        fields = [gs.Audio(), gs.Array("codes"), gs.Audio(stream="other", name="partner"), gs.Audio(name="again")]
        return gs.Loader(view, gs.Fixed(1), fields).batches[0]

    all_three = threading.Barrier(3, timeout=20)
    seen = set()

    def wait_for_the_others(_, path, headers):
        if "record" in path and (path, headers["Range"]) not in seen:
            seen.add((path, headers["Range"]))
            all_three.wait()

    proxy.intercept = lambda method, path, headers: (
        (503, "") if (path, headers["Range"]) in seen else wait_for_the_others(method, path, headers)
    )
    assert_same_batches([batch("gs://speech/plain")], [batch(folder / "plain")])
    assert len(seen) == 3 and not all_three.broken


def test_plan_foretells_the_requests_and_names_what_would_help(folder, proxy):
    def report(corpus, batching, *options):
        config = {"corpus": corpus, "batching": batching, "fields": [{"audio": {}}, {"array": {"array": "codes"}}]}
        return command("plan", write("config.yaml", yaml.dump(config)), *options)

    runs = {"buckets": {"seconds": 3, "shapes": 2, "run_length": 16}}
    foretold = report("gs://speech/runs", runs, "--json")["requests"]
    assert not proxy.ranges and not foretold["advice"]
    list(gs.Loader.from_config("config.yaml"))
    assert foretold["requests_per_example"] == pytest.approx(len(proxy.ranges) / COUNT, rel=0.3)
    assert foretold["bytes_per_example"] == pytest.approx(bytes_of(proxy.ranges) / COUNT, rel=0.15)
    assert "Buffer for runs" in report(str(folder / "runs"), runs, "--hosts", 2)
    assert 'layout="runs"' in report(str(folder / "plain"), {"buckets": runs["buckets"] | {"shapes": 8}})
    assert "Packed cannot read runs" in report("gs://speech/runs", {"packed": {"rows": 2, "seconds": 2}})
    # Twenty neighbours share a speaker, and so does most of a run, unless the corpus is stored by length.
    one_shape = {"fixed": {"size": 4, "run_length": 16}}
    clumping = [report(str(folder / name), one_shape, "--json")["requests"]["clumping"] for name in ("plain", "runs")]
    assert clumping[0]["ratio"] > 5 and clumping[1]["ratio"] < 2


def test_every_block_lies_in_one_request():
    random = np.random.default_rng(0)
    for _ in range(50):
        blocks = np.zeros(200, layout.BLOCK)
        blocks["shard"] = random.integers(0, 3, 200)
        blocks["offset"] = random.integers(0, 150, 200) * 300_000
        blocks["size"] = 299_950
        block_starts, block_stops = places_of(blocks)
        for runs in (None, random.integers(0, 4, 200)):
            starts, stops = join_blocks(blocks, runs)
            found = find_blocks(blocks, starts, stops)
            assert (found >= 0).all() and (starts[found] <= block_starts).all() and (block_stops <= stops[found]).all()
            assert (stops - starts).sum() <= 2.01 * blocks["size"].sum() and (stops - starts).max() < 17 << 20
