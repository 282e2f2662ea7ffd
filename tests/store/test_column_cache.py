"""Labels and tokens from the cache are those that the corpus and the tokenizer would give now."""

import subprocess
import sys

import numpy as np
import pytest
import sentencepiece

import grainspeech as gs
from benchmarks.index_only import write_index_only
from helpers import RATE, noise, one_batch, written


@pytest.fixture
def cache(here, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(here / "cache"))
    return here / "cache/grainspeech/columns"


def with_texts(texts, seed=0):
    return written({"audio": noise(80, seed), "sample_rate": RATE, "text": text} for text in texts)


def decoded(corpus, field):
    loader = gs.Loader(corpus, gs.Fixed(len(corpus)), [field], shuffle=False)
    batch = loader.batches[0]
    return [loader.fields["text"].decode(ids[:n]) for ids, n in zip(batch["text"], batch["text_lengths"], strict=True)]


def zero_the_largest_file(cache):
    path = max(cache.rglob("*.npy"), key=lambda path: path.stat().st_size)
    with open(path, "r+b") as file:
        file.write(bytes(min(4096, path.stat().st_size)))


def test_damaged_labels_are_made_again(cache, here):
    corpus = gs.Corpus(write_index_only(here / "corpus", np.full(20_000, 100, np.int32), labels=7))
    for _ in range(2):
        np.testing.assert_array_equal(one_batch(corpus, gs.Label())["label"], np.arange(20_000) % 7)
        zero_the_largest_file(cache)


def test_damaged_tokens_are_made_again(cache):
    texts = [f"text number {number}" for number in range(20)]
    for _ in range(2):
        assert decoded(with_texts(texts), gs.Tokens()) == texts
        zero_the_largest_file(cache)


def test_the_least_recently_used_entries_go_when_the_cache_is_full(cache, monkeypatch):
    monkeypatch.setenv("GRAINSPEECH_COLUMN_CACHE_GB", "1e-4")
    corpus, calls = with_texts(["x"]), []

    def load(key):
        one_batch(corpus, gs.Tokens(tokenizer=lambda text: calls.append(key) or [1] * 10_000, cache_key=key))

    for key in "abacab":
        load(key)
    assert calls == list("abcb")
    assert sum(path.stat().st_size for path in cache.rglob("*.*")) < 100_000


def test_what_a_killed_process_left_in_the_cache_is_removed(cache):
    gs.write_corpus([{"audio": noise(80), "sample_rate": RATE, "text": "x"}], "corpus")
    killed = "gs.Corpus('corpus').filter(tokens=gs.Tokens(tokenizer=lambda text: os._exit(9), cache_key='k'))"
    assert subprocess.run([sys.executable, "-c", f"import os, grainspeech as gs; {killed}"]).returncode == 9
    assert list(cache.iterdir())
    one_batch(gs.Corpus("corpus"), gs.Tokens(vocabulary="x"))
    assert len(list(cache.iterdir())) == 1


def test_folders_in_another_order_have_their_own_tokens(cache):
    for name, texts in {"x": [None] * 2, "t": ["one", "two", "three"], "y": [None] * 3}.items():
        gs.write_corpus(({"audio": noise(80), "sample_rate": RATE, "text": text} for text in texts), name)
    for order in ("xty", "ytx"):
        corpus = gs.Corpus(list(order)).filter(where="text is not None")
        assert decoded(corpus, gs.Tokens()) == ["one", "two", "three"]


def test_a_tokenizer_that_was_trained_again_gives_its_new_ids(cache):
    texts = ["the cat sat on the mat", "a dog ate the hat", "that cat ate that mat"]
    corpus, field = with_texts(texts), gs.Tokens(tokenizer="bpe.model")
    for size in (20, 30):
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts), model_prefix="bpe", vocab_size=size, model_type="bpe", minloglevel=2
        )
        batch, expected = one_batch(corpus, field), sentencepiece.SentencePieceProcessor("bpe.model").encode(texts[0])
        assert batch["text"][0, : batch["text_lengths"][0]].tolist() == expected


def test_a_function_whose_table_changed_gives_its_new_ids(cache):
    corpus, table = with_texts(["a"]), {}

    def look_up(text):
        return [table[text]]

    for table["a"] in (1, 2):
        assert one_batch(corpus, gs.Tokens(tokenizer=look_up))["text"].tolist() == [[table["a"]]]
