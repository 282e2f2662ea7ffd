"""Training from cloud storage, which nginx stands in for: speed, requests, bytes, and other streaming loaders."""

import argparse
import asyncio
import collections
import contextlib
import functools
import importlib.util
import itertools
import json
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import grainspeech as gs
from benchmarks import object_store, peers
from benchmarks.data import RATE, Files, write_files
from benchmarks.harness import CORES, own_process

RUN_LENGTH = 32
# A corpus is opened so many times, so that a small one fills whole runs in every bucket. Copies that shared one opening
# would have the same places in storage, and a run would fetch each example once for all of them.
COPIES = 4
IN_FLIGHT = 256
SHUFFLED_EXAMPLES = 5000  # that are timed without runs


class Speed(NamedTuple):
    """Seconds of audio in a second of the clock, and in a second of the client's CPU."""

    by_clock: float
    by_cpu: float


def timed(work: Callable[[], float]) -> Speed:
    started, cpu_started = time.perf_counter(), time.process_time()
    audio = work()
    return Speed(audio / (time.perf_counter() - started), audio / (time.process_time() - cpu_started))


def seconds_in(batch: dict[str, Any]) -> float:
    return int(batch["audio_lengths"][batch["valid"]].sum()) / RATE


def fields() -> list[gs.Field]:
    return [gs.Audio(), gs.Tokens()]


def our_speed(path: str, run_length: int | None, steps: int | None = None) -> Speed:
    """An epoch or so many steps, from first to last, so that nothing is fetched outside the time or left unplayed."""
    corpus = gs.Corpus([path] * COPIES)
    loader = gs.Loader(corpus, gs.Buckets(200, run_length=run_length), fields(), steps_per_epoch=steps)
    return timed(lambda: sum(map(seconds_in, loader)))


def obstore_speed(url: str, answers: list[tuple[int, str, str]]) -> Speed:
    """The client alone, on the ranges that the loader asked for. The audio is 16-bit PCM."""
    from obstore.store import S3Store

    store = S3Store("speech", endpoint=url, skip_signature=True, client_options={"allow_http": True})
    ranges = []
    for _, path, wanted in answers:
        first, last = wanted.removeprefix("bytes=").split("-")
        ranges.append((path.removeprefix("/speech/"), int(first), int(last) + 1))
    waiting = iter(ranges)

    async def fetch() -> int:
        return sum([len(await store.get_range_async(key, start=start, end=stop)) for key, start, stop in waiting])

    async def fetch_all() -> float:
        return sum(await asyncio.gather(*(fetch() for _ in range(IN_FLIGHT)))) / 2 / RATE

    return timed(lambda: asyncio.run(fetch_all()))


def ratios(ours: list[float], theirs: list[float]) -> str:
    found = [one / other for one, other in zip(ours, theirs, strict=True)]
    return f"{statistics.median(found):.2f} ({min(found):.2f} to {max(found):.2f})"


def race_ourselves(
    server: object_store.ObjectStore, local: Path, mean_seconds: float, options: argparse.Namespace
) -> None:
    url = f"s3://speech/{local.name}"
    steps = round(SHUFFLED_EXAMPLES * mean_seconds / 200)
    speeds = collections.defaultdict(list)
    with own_process() as process:
        for _ in range(options.rounds + 1):
            server.take_answers()
            speeds["global shuffle"].append(process.submit(our_speed, url, None, steps).result())
            answers = [answer for answer in server.take_answers() if answer[1].endswith(".array_record")]
            speeds["obstore alone"].append(process.submit(obstore_speed, server.url, answers).result())
            speeds["runs"].append(process.submit(our_speed, url, RUN_LENGTH).result())
            speeds["local disk"].append(process.submit(our_speed, str(local), None).result())
    print("\n| loader | audio s/s | beside | its audio s/s | ratio by the clock | by the client's CPU time |")
    print("|---|--:|---|--:|--:|--:|")
    for ours, theirs in (("global shuffle", "obstore alone"), ("runs", "local disk")):
        clock, cpu = zip(*speeds[ours][1:], strict=True)  # the first round warms up
        their_clock, their_cpu = zip(*speeds[theirs][1:], strict=True)
        print(
            f"| {ours} | {statistics.median(clock):,.0f} | {theirs} | {statistics.median(their_clock):,.0f} | "
            f"{ratios(clock, their_clock)} | {ratios(cpu, their_cpu)} |",
            flush=True,
        )


def play_on_hosts(url: str, is_mix: bool, hosts: int, seconds: float, steps: int | None) -> tuple[int, int]:
    """The examples that all hosts play, and the bytes of their samples. Each host starts with an empty cache."""
    examples = samples = 0
    for host in range(hosts):
        with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
            parts = [gs.Corpus(url) for _ in range(3 if is_mix else 2)]
            corpus = gs.Mix(parts, [1, 2, 5]) if is_mix else gs.Corpus(parts)
            batching = gs.Buckets(seconds, shapes=2, rows_multiple=24, run_length=RUN_LENGTH)
            length: dict[str, Any] = {"steps_per_epoch": steps} if steps else {"epochs": 2}
            for batch in gs.Loader(corpus, batching, fields(), shard=(host, hosts), **length):
                examples += int(batch["valid"].sum())
                samples += int(batch["audio_lengths"][batch["valid"]].sum())
    return examples, 2 * samples


def count_requests(server: object_store.ObjectStore, name: str, mean_seconds: float) -> None:
    """Every request counts, from the opening of the corpus on. A mix ends in the middle of its last runs."""
    print("\n| examples of | hosts | examples | examples a request | bytes, as a share of the samples' |")
    print("|---|--:|--:|--:|--:|")
    with own_process() as process:
        for is_mix, hosts in itertools.product((False, True), (1, 3, 8)):
            server.take_answers()
            budget = 400 if mean_seconds > 2 else 150
            steps = 16 * RUN_LENGTH if is_mix else None
            played = process.submit(play_on_hosts, f"s3://speech/{name}", is_mix, hosts, budget, steps)
            examples, needed = played.result()
            answers = server.take_answers()
            print(
                f"| {'a mix of three' if is_mix else 'a corpus'} | {hosts} | {examples:,} | "
                f"{examples / len(answers):.1f} | {sum(size for size, _, _ in answers) / needed:.3f} |",
                flush=True,
            )


# A first epoch, from opening the data with an empty cache. Each yields the seconds of audio in its batches.


def our_epoch(name: str, rows: int, cache: str, workers: int) -> Iterator[float]:
    os.environ["XDG_CACHE_HOME"] = cache
    return map(seconds_in, gs.Loader(gs.Corpus(f"s3://speech/{name}"), gs.Buckets(200, run_length=RUN_LENGTH)))


def _seconds_of(loader: Any) -> Iterator[float]:
    return (int(lengths.sum()) / RATE for _, lengths in loader)


def webdataset_epoch(name: str, rows: int, cache: str, workers: int) -> Iterator[float]:
    import torch
    import webdataset

    urls = [f"{os.environ['AWS_ENDPOINT_URL_S3']}/speech/{name}-files/shard-{number:02d}.tar" for number in range(16)]
    shards = webdataset.WebDataset(urls, shardshuffle=16, empty_check=False)
    signals = shards.shuffle(100).map(functools.partial(peers.read_sample, dtype="int16"))
    batches = signals.batched(rows, collation_fn=peers.pad_to_tensors)
    return _seconds_of(torch.utils.data.DataLoader(batches, batch_size=None, num_workers=workers))


def mosaic_epoch(name: str, rows: int, cache: str, workers: int) -> Iterator[float]:
    import torch

    streaming = peers.import_mosaic()
    streaming.base.util.clean_stale_shared_memory()
    remote = f"s3://speech/{name}-files/mds"
    dataset = streaming.StreamingDataset(remote=remote, local=cache, shuffle=True, batch_size=rows)
    # Forked workers would share the connection that fetched the index, and get each other's answers.
    for stream in dataset.streams:
        stream._downloader.clean_up()
    return _seconds_of(torch.utils.data.DataLoader(dataset, rows, num_workers=workers, collate_fn=peers.decode_rows))


def litdata_epoch(name: str, rows: int, cache: str, workers: int) -> Iterator[float]:
    import litdata

    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # it has no option for plain HTTP
    storage = {"endpoint_url": os.environ["AWS_ENDPOINT_URL_S3"]}
    remote = f"s3://speech/{name}-files/litdata"
    dataset = litdata.StreamingDataset(remote, cache_dir=cache, shuffle=True, storage_options=storage)
    options = {"batch_size": rows, "num_workers": workers, "collate_fn": peers.decode_rows}
    return _seconds_of(litdata.StreamingDataLoader(dataset, **options))


def first_epoch(epoch: Callable[..., Iterator[float]], name: str, files: Files, workers: int) -> float:
    with tempfile.TemporaryDirectory() as cache:
        started = time.perf_counter()
        audio = sum(epoch(name, peers.rows_per_batch(files), cache, workers))
        seconds = time.perf_counter() - started
    if abs(audio * RATE / sum(files.samples) - 1) > 0.05:
        raise ValueError(f"{epoch.__name__} gave {audio:.0f} s of {sum(files.samples) / RATE:.0f} s.")
    return audio / seconds


def race_peers(name: str, files: Files, options: argparse.Namespace) -> None:
    contenders: dict[str, Any] = {"WebDataset": (peers.write_tars, webdataset_epoch)}
    if importlib.util.find_spec("streaming"):
        contenders["Mosaic Streaming"] = peers.write_mosaic, mosaic_epoch
    if importlib.util.find_spec("litdata"):
        contenders["litData"] = peers.write_litdata, litdata_epoch
    print("\n| first epoch of | best workers | audio s/s | ours, with runs | grainspeech is (min to max) |")
    print("|---|--:|--:|--:|--:|")
    with own_process() as ours:
        ours.submit(first_epoch, our_epoch, name, files, 0).result()  # imports
        for title, (write, epoch) in contenders.items():
            before = set(files.folder.iterdir())
            with contextlib.ExitStack() as stack:
                # A process for each setting: once litData has read in one, its forked workers get a slower client.
                theirs = {workers: stack.enter_context(own_process()) for workers in (0, CORES, 2 * CORES)}
                theirs[0].submit(write, files).result()

                def speed(workers: int, epoch: Any = epoch, processes: Any = theirs) -> float:
                    return processes[workers].submit(first_epoch, epoch, name, files, workers).result()

                for workers in theirs:
                    speed(workers)  # imports
                best = max(theirs, key=speed)
                our_speeds, their_speeds = [], []
                for _ in range(options.rounds):
                    our_speeds.append(ours.submit(first_epoch, our_epoch, name, files, 0).result())
                    their_speeds.append(speed(best))
            print(
                f"| {title} | {best} | {statistics.median(their_speeds):,.0f} | {statistics.median(our_speeds):,.0f} | "
                f"{ratios(our_speeds, their_speeds)} |",
                flush=True,
            )
            for path in set(files.folder.iterdir()) - before:
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def prepare(bucket: Path, mean_seconds: float, options: argparse.Namespace) -> tuple[Files, Path]:
    """WAV files with about fifteen characters of text a second, and a corpus of them that is laid out for runs."""
    files = write_files(bucket / f"{mean_seconds}s-files", mean_seconds, options.hours, options.speech)
    random = np.random.default_rng(0)
    with open(files.manifest, "w") as manifest:
        for path, samples in zip(files.paths, files.samples, strict=True):
            letters = random.choice(list("abcdefghij "), round(samples / RATE * random.uniform(10, 20)))
            print(json.dumps({"audio_filepath": path, "text": "".join(letters)}), file=manifest)
    return files, gs.convert(files.manifest, bucket / f"{mean_seconds}s", layout="runs").output


def point_clients_at(url: str, cache: Path) -> None:
    os.environ.update(AWS_ENDPOINT_URL_S3=url, AWS_ENDPOINT_URL=url, S3_ENDPOINT_URL=url, AWS_ALLOW_HTTP="true")
    os.environ.update(AWS_ACCESS_KEY_ID="none", AWS_SECRET_ACCESS_KEY="none", AWS_EC2_METADATA_DISABLED="true")
    os.environ.update(GRAINSPEECH_ANONYMOUS="1", XDG_CACHE_HOME=str(cache))


def run(folder: Path, options: argparse.Namespace) -> None:
    if cause := object_store.why_it_cannot_run():
        print(f"\nThe cloud benchmark is left out: {cause}")
        return
    bucket = folder / "buckets" / "speech"
    with object_store.serve(bucket.parent) as server:
        point_clients_at(server.url, folder / "cache")
        for mean_seconds in (12, 1):
            print(f"\n### Examples of {mean_seconds} s; the load average is {os.getloadavg()[0]:.1f}")
            files, corpus = prepare(bucket, mean_seconds, options)
            race_ourselves(server, corpus, mean_seconds, options)
            count_requests(server, corpus.name, mean_seconds)
            race_peers(corpus.name, files, options)
            shutil.rmtree(bucket)
