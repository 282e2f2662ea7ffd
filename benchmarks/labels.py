"""Text and labels at scale: CPU for each row, and the first batch on a machine that has only the shared cache.

A large corpus is the same 100,000 transcripts over and over. Its cache is filled by working out the first 100,000
and repeating them, which gives the very tables that a full pass would, in a hundredth of the time.
"""

import argparse
import contextlib
import os
import shutil
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import grainspeech as gs
from benchmarks.data import RATE
from benchmarks.harness import own_process
from benchmarks.index_only import write_index_only
from benchmarks.scale import peak_megabytes
from benchmarks.transcripts import train_tokenizers, transcripts
from grainspeech.store.cache import parts
from grainspeech.tools.upkeep.fill_cache import fill_cache

PERIOD = 100_000
EXAMPLES_A_SHARD = 1000
PER_ROW = ["`Tokens`", "timed `Whisper`", "`Chat`", "`Speakers` on crops", "a `Computed` on text"]
STARTED = ["`Tokens`", "`Chat`", "`Whisper` on `join`", "`with_partner`"]
_MESSAGES = [{"role": "user", "content": "Write down {audio}"}, {"role": "assistant", "content": "{text}"}]
_STEPS = 150


def count_letters(example: Any, rng: Any) -> int:
    return len(example["text"])


def make_loader(name: str, folder: Path, **options: Any) -> gs.Loader:
    """Audio and one kind of label, in batches of 200 s."""
    corpus = gs.Corpus(folder)
    whisper = folder.parent / "whisper"
    if name == "`Tokens`":
        field = gs.Tokens(tokenizer=folder.parent / "pieces.model")
    elif name == "timed `Whisper`":
        field = gs.targets.Whisper(whisper, language="en", timestamps=1)
    elif name == "`Chat`":
        field = gs.targets.Chat(folder.parent / "chat", _MESSAGES)
    elif name == "`Speakers` on crops":
        corpus = corpus.crop(5)
        field = gs.targets.Speakers(2, frame_rate=50)
    elif name == "`Whisper` on `join`":
        corpus = corpus.join(30, by="speaker")
        field = gs.targets.Whisper(whisper, language="en")
    elif name == "`with_partner`":
        corpus = corpus.with_partner("prompt", same="speaker")
        field = gs.Audio(name="prompt", stream="prompt")
    else:
        field = gs.Computed("letters", count_letters, dtype="int32")
    return gs.Loader(corpus, gs.Buckets(200), [gs.Audio(), field], epochs=None, **options)


def write_corpus(folder: Path, count: int, with_alignments: bool) -> Path:
    samples = np.random.default_rng(0).integers(RATE, 23 * RATE, PERIOD, np.int32)
    columns = transcripts(samples, with_alignments)
    return write_index_only(folder, np.tile(samples, count // PERIOD), count // EXAMPLES_A_SHARD, columns=columns)


def fill(name: str, folder: Path) -> float:
    """Fills the shared cache for a loader, and gives the CPU seconds that it took."""
    repeats = len(gs.Corpus(folder)) // PERIOD

    def repeated_parts(self: parts.Parts) -> Iterator[parts.Part]:
        if self._count % repeats:
            raise ValueError(f"A pass over {self._count:,} rows is not {repeats} times the same.")
        period = np.arange(self._count // repeats)
        once = [self._make(period[first : first + self._size]) for first in range(0, len(period), self._size)]
        return iter(once * repeats)

    started = time.process_time()
    with _replaced(parts.Parts, "__iter__", repeated_parts):
        fill_cache(lambda: make_loader(name, folder, threads=0), 1, None, None)
    return time.process_time() - started


@contextlib.contextmanager
def _replaced(owner: type, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def cpu_for_each_row(name: str, folders: list[Path], rounds: int) -> list[list[float]]:
    """Microseconds, for each corpus in each round. The corpora take turns, and no step is read twice."""
    loaders = [make_loader(name, folder, threads=0).batches for folder in folders]
    found: list[list[float]] = [[] for _ in folders]
    for turn in range(rounds + 1):
        for batches, own in zip(loaders, found, strict=True):
            started = time.process_time()
            rows = sum(len(batches[turn * _STEPS + step]["index"]) for step in range(_STEPS))
            own.append((time.process_time() - started) / rows * 1e6)
    return [own[1:] for own in found]  # the first is a warm-up


def first_batch(name: str, folder: Path) -> str:
    """Seconds and peak megabytes. The time leaves out imports."""
    import sentencepiece
    import transformers

    _ = gs.Loader, gs.targets, transformers.AutoTokenizer, transformers.models.whisper.tokenization_whisper
    started = time.perf_counter()
    loader = make_loader(name, folder)
    batch = next(iter(loader))
    cells = f"{time.perf_counter() - started:.2f} | {peak_megabytes():,.0f}"
    if name == "`Tokens`":
        pieces = sentencepiece.SentencePieceProcessor(str(folder.parent / "pieces.model"))
        rows = [row[:length].tolist() for row, length in zip(batch["text"], batch["text_lengths"], strict=True)]
        assert rows == pieces.encode(loader.corpus.column("text", batch["index"]))
    return cells


def _in_own_process(function: Any, *arguments: Any) -> Any:
    with own_process() as process:
        return process.submit(function, *arguments).result()


def _report_first_batch(name: str, corpus: Path) -> None:
    """The machine is new: its own cache is empty, and nothing of the corpus or the shared cache is in memory."""
    _in_own_process(fill, name, corpus)
    os.sync()
    for path in corpus.parent.rglob("*.npy"):
        _forget(path)
    _forget(corpus / "index.parquet")
    print(f"| {name} | {len(gs.Corpus(corpus)):,} | {_in_own_process(first_batch, name, corpus)} |", flush=True)


def _forget(path: Path) -> None:
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def run(folder: Path, options: argparse.Namespace) -> None:
    os.environ.update(XDG_CACHE_HOME=str(folder / "own"), GRAINSPEECH_CACHE=str(folder / "shared"))
    _in_own_process(train_tokenizers, folder)
    *_, middle, most = (round(millions * 1e6) for millions in [*options.millions[:1], *options.millions])
    corpora = [write_corpus(folder / name, count, True) for name, count in (("small", PERIOD), ("large", middle))]
    print(f"\n| label | filling at {PERIOD:,}, CPU s | µs a row at {PERIOD:,} | at {middle:,} | ratio (min to max) |")
    print("|---|--:|--:|--:|--:|")
    for name in PER_ROW:
        filling, _ = (_in_own_process(fill, name, corpus) for corpus in corpora)
        small, large = _in_own_process(cpu_for_each_row, name, corpora, options.rounds)
        ratios = np.divide(large, small)
        ratio = f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"
        cells = f"{filling:.0f} | {statistics.median(small):.0f} | {statistics.median(large):.0f} | {ratio}"
        print(f"| {name} | {cells} |", flush=True)
    print("\n| label | examples | first batch, s | peak MB |\n|---|--:|--:|--:|")
    for name in STARTED[1:]:
        _report_first_batch(name, corpora[1])
    for used in (*corpora, folder / "shared"):
        shutil.rmtree(used)
    _report_first_batch(STARTED[0], write_corpus(folder / "largest", most, False))
