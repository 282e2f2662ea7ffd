"""On real lists of durations: the steps that joining saves Whisper, and how full a language model's packed rows are."""

import argparse
import sys
from pathlib import Path

import numpy as np

import grainspeech as gs
from benchmarks.data import RATE
from benchmarks.index_only import write_index_only

ROWS, WINDOW, TOKENS = 16, 30, 4096
LETTERS_A_SECOND = 4  # the tokenizer has one token for each, so this is about the rate of real tokens
MESSAGES = [{"role": "user", "content": "{audio}Transcribe."}, {"role": "assistant", "content": "{text}"}]


def packed(corpus: gs.Corpus) -> str:
    """Every batch is made, from an index whose rows all point at the same audio."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from speech_models import chat_tokenizer

    texts = ["a" * round(LETTERS_A_SECOND * seconds) for seconds in corpus.column("duration")]
    fields = [gs.Audio(dtype="int16"), gs.targets.Chat(chat_tokenizer(), MESSAGES)]
    filled, seen, rows = 0, [], 0
    for batch in gs.Loader(corpus.with_column("text", texts), gs.Packed(tokens=TOKENS, rows=4), fields):
        filled, rows = filled + int(batch["input_ids_lengths"][batch["valid"]].sum()), rows + len(batch["valid"])
        seen += batch["index"][batch["valid"]].tolist()
    return f"{filled / rows / TOKENS:.1%} | {len(corpus) - len(set(seen))}"


def run(folder: Path, options: argparse.Namespace) -> None:
    if not options.durations:
        print("\nThe targets benchmark needs --durations, and was skipped.")
        return
    print(
        "\n| durations | Whisper steps | real audio | joined | real audio | fewer steps | packed rows full | dropped |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for path in sorted(options.durations.glob("*.txt.gz")):
        seconds = np.random.default_rng(0).permutation(np.loadtxt(path))
        if len(seconds := seconds[(seconds >= 0.1) & (seconds <= WINDOW)]) < 1000:
            continue
        write_index_only(folder / path.name, np.rint(seconds * RATE).astype(np.int32), 1)
        corpus = gs.Corpus(folder / path.name)
        steps = [len(gs.Loader(view, gs.Fixed(ROWS))) for view in (corpus, corpus.join(WINDOW))]
        cells = " | ".join(f"{count:,} | {seconds.sum() / (count * ROWS * WINDOW):.1%}" for count in steps)
        print(f"| {path.name.split('.')[0]} | {cells} | {steps[0] / steps[1]:.2f}x | {packed(corpus)} |", flush=True)
