"""The other loaders, each making shuffled, padded float32 batches of about `BATCH_SECONDS`."""

import functools
import io
import itertools
import random
import sys
import tarfile
import types
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from benchmarks.data import RATE, Files, lhotse_cuts
from benchmarks.harness import Contender

BATCH_SECONDS = 200


def read_wav(file: Any, dtype: str, **part: int) -> np.ndarray:
    """float32 is what most code asks soundfile for; int16, scaled in `pad`, is often quicker."""
    return soundfile.read(io.BytesIO(file) if isinstance(file, bytes) else file, dtype=dtype, **part)[0]


def pad(signals: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.array([len(signal) for signal in signals])
    audio = np.empty((len(signals), lengths.max()), np.float32)
    for row, signal in zip(audio, signals, strict=True):
        row[: len(signal)] = signal
        row[len(signal) :] = 0
        if signal.dtype == np.int16:
            row *= np.float32(1 / 32768)
    return audio, lengths


def pad_to_tensors(signals: list[np.ndarray]) -> tuple[Any, ...]:
    import torch

    return tuple(map(torch.from_numpy, pad(signals)))


def run_dataloader(dataset: Any, workers: int, **options: Any) -> Iterator[Any]:
    import torch

    loader = torch.utils.data.DataLoader(dataset, num_workers=workers, persistent_workers=workers > 0, **options)
    while True:
        yield from loader


def variants(name: str, batches: Callable[..., Iterator[float]], settings: list[dict]) -> list[Contender]:
    """A peer as it is usually written, and with soundfile's slow conversion to float32 done by numpy instead."""
    return [
        Contender(name, functools.partial(batches, dtype="float32"), settings),
        Contender(f"{name}, int16 reads", functools.partial(batches, dtype="int16"), settings),
    ]


def rows_per_batch(files: Files) -> int:
    return round(BATCH_SECONDS * RATE / np.mean(files.samples))


class Mapped:
    def __init__(self, function: Any, items: Any) -> None:
        self._function, self._items = function, items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> Any:
        return self._function(self._items[index])


def sorted_batches(files: Files) -> list[list[int]]:
    """Sorted by length ahead of time, so they pad less than ours."""
    order, rows = np.argsort(files.samples).tolist(), rows_per_batch(files)
    batches = [order[start : start + rows] for start in range(0, len(order), rows)]
    random.Random(0).shuffle(batches)
    return batches


def torch_dataloader(files: Files, workers: int, dtype: str) -> Iterator[float]:
    dataset = Mapped(functools.partial(read_wav, dtype=dtype), files.paths)
    for _, lengths in run_dataloader(dataset, workers, batch_sampler=sorted_batches(files), collate_fn=pad_to_tensors):
        yield int(lengths.sum()) / RATE


class LhotseAudio:
    def __getitem__(self, cuts: Any) -> Any:
        from lhotse.dataset import AudioSamples

        return AudioSamples()(cuts)


def lhotse(files: Files, workers: int, sampler: str) -> Iterator[float]:
    import lhotse.dataset

    warnings.filterwarnings(
        "ignore", "You are using DynamicBucketingSampler with an eagerly"
    )  # eager is its faster way
    make = getattr(lhotse.dataset, f"{sampler}Sampler")
    batches = make(lhotse_cuts(files), max_duration=BATCH_SECONDS, shuffle=True, num_buckets=8)
    for _, lengths in run_dataloader(LhotseAudio(), workers, sampler=batches, batch_size=None):
        yield int(lengths.sum()) / RATE


def write_tars(files: Files, shards: int = 16) -> None:
    for shard in range(shards):
        with tarfile.open(files.folder / f"shard-{shard:02d}.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
            for path in files.paths[shard::shards]:
                tar.add(path, Path(path).name)


def read_sample(sample: dict[str, Any], dtype: str) -> np.ndarray:
    return read_wav(next(value for key, value in sample.items() if not key.startswith("__")), dtype)


def webdataset(files: Files, workers: int, dtype: str) -> Iterator[float]:
    import webdataset as wds

    dataset = (
        wds.WebDataset(sorted(map(str, files.folder.glob("*.tar"))), shardshuffle=16, empty_check=False)
        .shuffle(100)
        .map(functools.partial(read_sample, dtype=dtype))
        .batched(rows_per_batch(files), collation_fn=pad_to_tensors)
    )
    for _, lengths in run_dataloader(dataset, workers, batch_size=None):
        yield int(lengths.sum()) / RATE


def write_records(files: Files) -> None:
    from array_record.python.array_record_module import ArrayRecordWriter

    writer = ArrayRecordWriter(str(files.folder / "wavs.array_record"), "group_size:1,uncompressed")
    for path in files.paths:
        writer.write(Path(path).read_bytes())
    writer.close()


def grain_per_example(files: Files, threads: int, processes: int, dtype: str) -> Iterator[float]:
    import grain

    source = grain.sources.ArrayRecordDataSource(str(files.folder / "wavs.array_record"))
    dataset = (
        grain.MapDataset.source(source)
        .shuffle(seed=0)
        .repeat()
        .map(functools.partial(read_wav, dtype=dtype))
        .batch(rows_per_batch(files), batch_fn=pad)
        .to_iter_dataset(grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads))
    )
    if processes:
        dataset = dataset.mp_prefetch(grain.MultiprocessingOptions(num_workers=processes))
    batches = iter(dataset)
    try:
        for _, lengths in batches:
            yield int(lengths.sum()) / RATE
    finally:
        batches.close()


def spdl_signal(path: str) -> np.ndarray:
    import spdl.io

    if path.endswith(".wav"):
        return np.asarray(spdl.io.load_wav(Path(path).read_bytes()))[:, 0]
    # FFmpeg decodes Opus at 48 kHz, and lossy codecs to planes.
    filters = spdl.io.get_audio_filter_desc(sample_rate=RATE) if path.endswith(".opus") else None
    return spdl.io.to_numpy(spdl.io.load_audio(path, filter_desc=filters)).ravel()


def spdl(files: Files, threads: int, decoder: str) -> Iterator[float]:
    """A task is a whole batch, which is quicker than a task for each file."""
    from spdl.pipeline import PipelineBuilder

    read = spdl_signal if decoder == "spdl" else functools.partial(read_wav, dtype="int16")
    pipeline = (
        PipelineBuilder()
        .add_source(itertools.cycle(sorted_batches(files)))
        .pipe(lambda batch: pad([read(files.paths[index]) for index in batch]), concurrency=threads)
        .add_sink(2 * threads)
        .build(num_threads=threads)
    )
    with pipeline.auto_stop():
        for _, lengths in pipeline:
            yield int(lengths.sum()) / RATE


def write_arrow(files: Files) -> None:
    import datasets

    datasets.disable_progress_bars()
    table = datasets.Dataset.from_dict({"audio": [Path(path).read_bytes() for path in files.paths]})
    table.save_to_disk(files.folder / "arrow")


def decode_rows(rows: list[dict[str, bytes]]) -> tuple[Any, ...]:
    return pad_to_tensors([read_wav(row["audio"], "int16") for row in rows])


def hugging_face(files: Files, workers: int) -> Iterator[float]:
    """The files' bytes in a memory-mapped table, decoded by soundfile: its Audio feature would need torchcodec."""
    import datasets

    table = datasets.load_from_disk(files.folder / "arrow")
    for _, lengths in run_dataloader(table, workers, batch_sampler=sorted_batches(files), collate_fn=decode_rows):
        yield int(lengths.sum()) / RATE


def import_mosaic() -> Any:
    sys.modules.setdefault("streaming.vision", types.ModuleType("vision"))  # it would need torchvision, and is not used
    import streaming

    return streaming


def write_mosaic(files: Files) -> None:
    with import_mosaic().MDSWriter(out=str(files.folder / "mds"), columns={"audio": "bytes"}) as writer:
        for path in files.paths:
            writer.write({"audio": Path(path).read_bytes()})


def mosaic(files: Files, workers: int, kind: str) -> Iterator[float]:
    """Its `LocalDataset` has random access, and so can be given sorted batches."""
    local, rows = str(files.folder / "mds"), rows_per_batch(files)
    if kind == "Local":
        dataset, options = import_mosaic().LocalDataset(local), {"batch_sampler": sorted_batches(files)}
    else:
        import_mosaic().base.util.clean_stale_shared_memory()
        dataset, options = (
            import_mosaic().StreamingDataset(local=local, shuffle=True, batch_size=rows),
            {"batch_size": rows},
        )
    for _, lengths in run_dataloader(dataset, workers, collate_fn=decode_rows, **options):
        yield int(lengths.sum()) / RATE


def write_litdata(files: Files) -> None:
    from litdata.streaming import Cache

    cache = Cache(str(files.folder / "litdata"), chunk_bytes="64MB")
    for number, path in enumerate(files.paths):
        cache[number] = {"audio": Path(path).read_bytes()}
    cache.done()
    cache.merge()


def litdata(files: Files, workers: int) -> Iterator[float]:
    from litdata import StreamingDataLoader, StreamingDataset

    dataset = StreamingDataset(str(files.folder / "litdata"), shuffle=True)
    options = {"num_workers": workers, "persistent_workers": workers > 0, "collate_fn": decode_rows}
    loader = StreamingDataLoader(dataset, batch_size=rows_per_batch(files), **options)
    while True:
        for _, lengths in loader:
            yield int(lengths.sum()) / RATE
