"""A whole ASR batch beside other loaders: padded float32 audio, padded token ids, and a speaker's class.

Every peer is given its best case for the labels. Its texts are tokenised and its speakers numbered before the race,
and it holds them in memory.
"""

import argparse
import functools
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import grainspeech as gs
from benchmarks import peers
from benchmarks.data import RATE, Files, lhotse_cuts, write_files
from benchmarks.harness import CORES, OURS, WORKER_COUNTS, Contender, grid, race
from benchmarks.transcripts import train_tokenizers, transcripts

Numbered = tuple[int, np.ndarray]  # an example's number and its samples


class Labels:
    """Each example's token ids and speaker."""

    def __init__(self, files: Files) -> None:
        import sentencepiece

        table = transcripts(np.array(files.samples))
        pieces = sentencepiece.SentencePieceProcessor(str(files.folder.parent / "pieces.model"))
        self._ids = [np.array(ids, np.int32) for ids in pieces.encode(table["text"].to_pylist())]
        self._speakers = np.unique(table["speaker"].to_pylist(), return_inverse=True)[1].astype(np.int32)

    def of(self, numbers: list[int]) -> tuple[np.ndarray, ...]:
        """Padded ids, their lengths, and the speakers."""
        rows = [self._ids[number] for number in numbers]
        lengths = np.array(list(map(len, rows)), np.int32)
        padded = np.zeros((len(rows), lengths.max()), np.int32)
        padded[np.arange(padded.shape[1]) < lengths[:, None]] = np.concatenate(rows)
        return padded, lengths, self._speakers[numbers]

    def collate(self, examples: list[Numbered]) -> tuple[np.ndarray, ...]:
        numbers, signals = zip(*examples, strict=True)
        return *peers.pad(list(signals)), *self.of(list(numbers))

    def collate_tensors(self, examples: list[Numbered]) -> tuple[Any, ...]:
        import torch

        return tuple(map(torch.from_numpy, self.collate(examples)))


def _seconds(batches: Iterator[Any]) -> Iterator[float]:
    for _, lengths, *_ in batches:
        yield int(lengths.sum()) / RATE


def _read(sources: Any, number: int) -> Numbered:
    return number, peers.read_wav(sources[number], "int16")


def make_loader(files: Files, **options: Any) -> gs.Loader:
    fields = [gs.Audio(), gs.Tokens(tokenizer=files.folder.parent / "pieces.model"), gs.Label("speaker")]
    return gs.Loader(gs.Corpus(files.folder / "corpus"), gs.Buckets(peers.BATCH_SECONDS), fields, **options)


def ours(files: Files) -> Iterator[float]:
    for batch in make_loader(files, epochs=None):
        yield int(batch["audio_lengths"][batch["valid"]].sum()) / RATE


def torch_dataloader(files: Files, workers: int) -> Iterator[float]:
    dataset = peers.Mapped(functools.partial(_read, files.paths), range(len(files.paths)))
    options = {"batch_sampler": peers.sorted_batches(files), "collate_fn": Labels(files).collate_tensors}
    return _seconds(peers.run_dataloader(dataset, workers, **options))


class _LhotseBatch:
    def __init__(self, labels: Labels) -> None:
        self._labels = labels

    def __getitem__(self, cuts: Any) -> Any:
        return *peers.LhotseAudio()[cuts], *self._labels.of([int(cut.id) for cut in cuts])


def lhotse(files: Files, workers: int, sampler: str) -> Iterator[float]:
    import lhotse.dataset

    warnings.filterwarnings("ignore", "You are using DynamicBucketingSampler with an eagerly")
    make = getattr(lhotse.dataset, f"{sampler}Sampler")
    batches = make(lhotse_cuts(files), max_duration=peers.BATCH_SECONDS, shuffle=True, num_buckets=8)
    return _seconds(peers.run_dataloader(_LhotseBatch(Labels(files)), workers, sampler=batches, batch_size=None))


def _read_member(sample: dict[str, Any]) -> Numbered:
    return int(sample["__key__"]), peers.read_wav(sample["wav"], "int16")


def webdataset(files: Files, workers: int) -> Iterator[float]:
    import webdataset as wds

    shards = sorted(map(str, files.folder.glob("*.tar")))
    examples = wds.WebDataset(shards, shardshuffle=16, empty_check=False).shuffle(100).map(_read_member)
    dataset = examples.batched(peers.rows_per_batch(files), collation_fn=Labels(files).collate_tensors)
    return _seconds(peers.run_dataloader(dataset, workers, batch_size=None))


def grain_per_example(files: Files, threads: int, processes: int) -> Iterator[float]:
    import grain

    source = grain.sources.ArrayRecordDataSource(str(files.folder / "wavs.array_record"))
    numbers = grain.MapDataset.range(len(source)).shuffle(seed=0).repeat()
    batches = numbers.map(functools.partial(_read, source)).batch(
        peers.rows_per_batch(files), batch_fn=Labels(files).collate
    )
    dataset = batches.to_iter_dataset(grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads))
    if processes:
        dataset = dataset.mp_prefetch(grain.MultiprocessingOptions(num_workers=processes))
    iterator = iter(dataset)
    try:
        yield from _seconds(iterator)
    finally:
        iterator.close()


def _collate_rows(labels: Labels, rows: list[dict[str, Any]]) -> tuple[Any, ...]:
    return labels.collate_tensors([(row["number"], peers.read_wav(row["audio"], "int16")) for row in rows])


def hugging_face(files: Files, workers: int) -> Iterator[float]:
    import datasets

    table = datasets.load_from_disk(files.folder / "arrow").add_column("number", list(range(len(files.paths))))
    options = {
        "batch_sampler": peers.sorted_batches(files),
        "collate_fn": functools.partial(_collate_rows, Labels(files)),
    }
    return _seconds(peers.run_dataloader(table, workers, **options))


def spdl(files: Files, threads: int, decoder: str) -> Iterator[float]:
    from spdl.pipeline import PipelineBuilder

    labels = Labels(files)
    read = peers.spdl_signal if decoder == "spdl" else functools.partial(peers.read_wav, dtype="int16")

    def load(numbers: list[int]) -> tuple[np.ndarray, ...]:
        return labels.collate([(number, read(files.paths[number])) for number in numbers])

    builder = PipelineBuilder().add_source(itertools.cycle(peers.sorted_batches(files)))
    pipeline = builder.pipe(load, concurrency=threads).add_sink(2 * threads).build(num_threads=threads)
    with pipeline.auto_stop():
        yield from _seconds(pipeline)


_WORKERS = grid(workers=WORKER_COUNTS)
_GRAIN_SETTINGS = [*grid(threads=[0, CORES], processes=[0]), {"threads": 0, "processes": CORES}]
CONTENDERS = [
    Contender(OURS, ours, [{}]),
    Contender("torch DataLoader, int16 reads", torch_dataloader, _WORKERS),
    Contender("Lhotse", lhotse, grid(workers=WORKER_COUNTS, sampler=["DynamicBucketing", "Bucketing"])),
    Contender("WebDataset, int16 reads", webdataset, _WORKERS),
    Contender("Grain per example, int16 reads", grain_per_example, _GRAIN_SETTINGS),
    Contender("Hugging Face datasets, int16 reads", hugging_face, _WORKERS),
    Contender("SPDL", spdl, grid(threads=[1, CORES], decoder=["spdl", "soundfile"])),
]


def prepare(files: Files) -> Files:
    """Writes each contender's form of the data, and checks that our labels are the peers'."""
    gs.convert(files.manifest, files.folder / "corpus")
    ids = pa.array(gs.Corpus(files.folder / "corpus").column("id"))
    gs.relabel(files.folder / "corpus", transcripts(np.array(files.samples)).append_column("id", ids))
    for write in (peers.write_tars, peers.write_records, peers.write_arrow):
        write(files)
    batch = make_loader(files).batches[0]
    tokens, _, speakers = Labels(files).of(batch["index"].tolist())
    assert (batch["text"][:, : tokens.shape[1]] == tokens).all() and (batch["speaker"] == speakers).all()
    return files


def run(folder: Path, options: argparse.Namespace) -> None:
    train_tokenizers(folder)
    for title, seconds in (("12 s utterances", 12), ("1 s clips", 1)):
        files = prepare(write_files(folder / f"{seconds}s", seconds, options.hours))
        race(f"{title}, with tokens and a speaker", CONTENDERS, files, options.seconds, options.rounds)
