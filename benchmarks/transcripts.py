"""Made-up transcripts with the statistics of read English, and tokenizers that are trained on them."""

import functools
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.data import RATE

WORDS_A_SECOND = 2.8
_VOCABULARY = 30_000
_UTTERANCES_A_SPEAKER = 100
_WHISPER_TOKENS = ["endoftext", "startoftranscript", "en", "translate", "transcribe", "startofprev", "nospeech"]
_CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@functools.cache
def _vocabulary() -> pa.Array:
    """The frequent words are the short ones."""
    random = np.random.default_rng(0)
    sizes = np.sort(random.integers(2, 11, _VOCABULARY))
    sizes[:100] = random.integers(2, 6, 100)
    sizes[100:3000] = random.integers(4, 9, 2900)
    return pa.array("".join(random.choice(list("eeettaaooiinnsshhrdlcumwfgypbvk"), size)) for size in sizes)


def transcripts(samples: np.ndarray, with_alignments: bool = False) -> pa.Table:
    """A `text` and a `speaker` for utterances of these lengths, and perhaps `supervisions` with timed words."""
    random = np.random.default_rng(0)
    seconds = np.asarray(samples) / RATE
    counts = np.maximum(np.rint(seconds * WORDS_A_SECOND * random.uniform(0.8, 1.2, len(seconds))), 1).astype(np.int32)
    edges = np.append(0, np.cumsum(counts)).astype(np.int32)
    zipf = 1 / np.arange(1, _VOCABULARY + 1)
    words = _vocabulary().take(random.choice(_VOCABULARY, edges[-1], p=zipf / zipf.sum()))
    columns = {
        "text": pc.binary_join(pa.ListArray.from_arrays(edges, words), " "),
        "speaker": pa.array(f"s{number // _UTTERANCES_A_SPEAKER}" for number in range(len(seconds))),
    }
    if with_alignments:
        steps = np.repeat(seconds / counts, counts)
        places = np.arange(edges[-1]) - np.repeat(edges[:-1], counts)
        durations = steps * random.uniform(0.6, 0.95, edges[-1])
        items = _struct(symbol=words, start=np.round(places * steps, 2), duration=np.round(durations, 2))
        alignments = _struct(word=pa.ListArray.from_arrays(edges, items))
        turns = _struct(start=np.zeros(len(seconds)), duration=seconds, alignment=alignments, **columns)
        columns["supervisions"] = pa.ListArray.from_arrays(np.arange(len(seconds) + 1, dtype=np.int32), turns)
    return pa.table(columns)


def _struct(**fields: object) -> pa.StructArray:
    return pa.StructArray.from_arrays(list(map(pa.array, fields.values())), list(fields))


def train_tokenizers(folder: Path) -> None:
    """Writes `pieces.model`, a SentencePiece model of 5,000 pieces, and the folders `whisper` and `chat`."""
    import sentencepiece
    import tokenizers
    import transformers

    texts = transcripts(np.full(5000, 12 * RATE))["text"].to_pylist()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_prefix=folder / "pieces", vocab_size=5000, model_type="bpe", minloglevel=2
    )
    times = [f"{tick / 50:.2f}" for tick in range(1501)]
    specials = {"whisper": [*_WHISPER_TOKENS, "notimestamps", *times], "chat": ["im_start", "im_end", "AUDIO"]}
    for name, tokens in specials.items():
        pairs = tokenizers.ByteLevelBPETokenizer()
        pairs.train_from_iterator(texts, vocab_size=20_000, show_progress=False)
        pairs.add_special_tokens([f"<|{token}|>" for token in tokens])
        fast = tokenizers.Tokenizer.from_str(pairs.to_str())
        wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=fast, chat_template=_CHAT_TEMPLATE)
        wrapped.save_pretrained(folder / name)
