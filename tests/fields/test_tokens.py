import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import tokenizers
import transformers

import grainspeech as gs
from helpers import RATE, check_guarantees, command, corpus_of_signals, noise, one_batch, refused, write, written

WORDS = ["the", "quick", "brown", "fox", "naïve", "广州", "jumps"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Text lengths that have nothing to do with the audio's."""
    random = np.random.default_rng(0)
    examples = (
        {
            "audio": noise(random.integers(2000, 4000), i),
            "sample_rate": RATE,
            "text": " ".join(random.choice(WORDS, int(random.exponential(9)))),
        }
        for i in range(300)
    )
    return gs.write_corpus(examples, tmp_path_factory.mktemp("texts") / "corpus").output


@pytest.fixture
def texts(folder):
    return gs.Corpus(folder)


def rows_of(batch):
    return [row[:length].tolist() for row, length in zip(batch["text"], batch["text_lengths"], strict=True)]


def test_characters_are_whole_at_static_shapes_and_bucketed_by_both_lengths(texts):
    fields = [gs.Audio(), gs.Tokens("text", start_id=100, end_id=101, pad_id=-1)]
    batches = check_guarantees(texts, gs.Buckets(8, shapes=6), fields)
    loader = gs.Loader(texts, gs.Buckets(8, shapes=6), fields)
    assert len(loader.specs()) <= 6 and loader.fields["text"].vocabulary[0] == "<blank>"
    for batch in batches:
        rows = rows_of(batch)
        assert list(map(loader.fields["text"].decode, rows)) == texts.column("text", batch["index"])
        assert all(row[0] == 100 and row[-1] == 101 for row in rows) and (batch["text"] >= 0).sum() == sum(
            map(len, rows)
        )
    by_audio = gs.Loader(texts, gs.Buckets(8, shapes=6, sort="ascending"), fields, epochs=2)
    assert sum(batch["text"].size for batch in batches) < 0.6 * sum(batch["text"].size for batch in by_audio)


def test_sentencepiece_and_hugging_face_tokenizers_give_their_own_ids(texts, here):
    lines, model = texts.column("text"), io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, vocab_size=30, minloglevel=2
    )
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    fast = tokenizers.Tokenizer(tokenizers.models.BPE())
    fast.train_from_iterator(lines, tokenizers.trainers.BpeTrainer(vocab_size=40, show_progress=False))
    merged = [fast.encode(line).ids for line in lines]
    fast.enable_truncation(3)
    fast.save("tokenizer.json")
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=fast)
    wrapped.save_pretrained("saved")
    kinds = [(given, pieces.encode(lines)) for given in (pieces, write("pieces.model", model.getvalue()))]
    for given, expected in kinds + [(given, merged) for given in (fast, "tokenizer.json", wrapped, "saved")]:
        assert rows_of(one_batch(texts, gs.Tokens("text", tokenizer=given))) == expected
    states = [
        iter(gs.Loader(texts, gs.Fixed(4), [gs.Tokens(tokenizer=given)])).get_state()
        for given in (fast, "saved", pieces)
    ]
    assert states[0] == states[1] != states[2]


def test_texts_are_tokenised_once_for_filters_plans_and_later_runs(folder):
    calls = []

    def split(text):
        calls.append(text)
        return [WORDS.index(word) for word in text.split()]

    def load(**options):
        field = gs.Tokens("text", tokenizer=split, **options)
        corpus = gs.Corpus(folder).filter(where="2 <= tokens <= 12 and tokens_per_second < 30", tokens=field)
        return corpus, one_batch(corpus, field)

    corpus, batch = load()
    counts = [(len(example["text"].split()), example["duration"]) for example in gs.Corpus(folder)]
    assert batch["text_lengths"].tolist() == [n for n, seconds in counts if 2 <= n <= 12 and n / seconds < 30]
    assert len(calls) == 300 > len(corpus) > 0
    load(cache_key="words")
    assert rows_of(load(cache_key="words")[1]) == rows_of(batch) and len(calls) == 600
    for values in (Path(os.environ["XDG_CACHE_HOME"]) / "grainspeech").rglob("values.npy"):
        values.write_bytes(values.read_bytes()[:-4])
    assert rows_of(load(cache_key="words")[1]) == rows_of(batch) and len(calls) == 900


def test_a_bad_text_names_its_example_unless_it_is_filtered_out(here):
    corpus = written(
        {"id": name, "audio": noise(99), "sample_rate": RATE, "text": text}
        for name, text in {"a": "abe\u0301", "b": None, "c": "az", "d": ""}.items()
    )
    field = gs.Tokens(vocabulary="_abé")
    with refused("'b'", "has no value"):
        one_batch(corpus, field)
    with refused("'c'", "'z' is not in the vocabulary"):
        one_batch(corpus.filter(where="text is not None"), field)
    assert rows_of(one_batch(corpus.filter(where="tokens is not None", tokens=field), field)) == [[1, 2, 3], []]
    with refused("int32 ids"):
        one_batch(corpus.filter(where="id == 'a'"), gs.Tokens(tokenizer=str.split))
    with refused(r"'a\[0\]'", "supervision"):
        one_batch(corpus[:1].windows(0.005), field)


def test_added_ids_are_no_character_s(texts):
    loader = gs.Loader(texts, gs.Fixed(300), [gs.Tokens(start_id=1, end_id=2)], shuffle=False)
    rows = rows_of(loader.batches[0])
    assert not {1, 2} & {number for row in rows for number in row[1:-1]}
    assert list(map(loader.fields["text"].decode, rows)) == texts.column("text")


def test_a_broken_tokenizer_is_not_hidden_by_a_filter_and_a_crop_is_noticed(texts):
    with pytest.raises(ZeroDivisionError):
        texts.filter(where="tokens > 0", tokens=gs.Tokens(tokenizer=lambda text: [1 // 0]))
    with pytest.warns(UserWarning, match="whole transcript"):
        gs.Loader(texts, gs.Fixed(2), [gs.Audio(crop=0.1), gs.Tokens()])


def test_unknown_tokens_get_a_warning_and_are_in_the_plan(here):
    import transformers

    symbols = {symbol: number for number, symbol in enumerate(["<pad>", "<s>", "</s>", "<unk>", "|", "A", "B"])}
    transformers.Wav2Vec2CTCTokenizer(str(write("vocab.json", json.dumps(symbols)))).save_pretrained("upper")
    gs.write_corpus([{"audio": noise(80), "sample_rate": 8000, "text": text} for text in ("AB", "ab A")], "corpus")
    config = "{corpus: corpus, batching: {fixed: {size: 2}}, fields: [tokens: {tokenizer: upper}]}"
    with pytest.warns(UserWarning, match="33% of the tokens.*example '1': 'ab A'"):
        assert "Unknown tokens in 'text': 33.33%" in command("plan", write("config.yaml", config))


def test_decode_passes_over_negative_padding(here):
    texts = ["the cat sat on the mat", "a hat"]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_prefix="bpe", vocab_size=20, model_type="bpe", minloglevel=2
    )
    corpus = corpus_of_signals([noise(80)] * 2, text=texts)
    loader = gs.Loader(corpus, gs.Fixed(2), [gs.Tokens(tokenizer="bpe.model", end_id=2, pad_id=-100)], shuffle=False)
    assert list(map(loader.fields["text"].decode, loader.batches[0]["text"])) == texts
