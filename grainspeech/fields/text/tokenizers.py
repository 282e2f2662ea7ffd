"""The kinds of tokenizer, behind one interface."""

import functools
import inspect
import json
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from grainspeech.base.errors import GrainspeechError, brief, import_extra

CHARACTERS = "characters"


class Tokenizer(NamedTuple):
    """Any tokenizer, as the few things that `Tokens` needs of it."""

    encode: Callable[[list[str]], Sequence[Sequence[int]]]
    identity: str | None  # None if nothing can tell that it will give the same ids in another run
    size: int | None = None
    decode: Callable[[list[int]], str] | None = None
    unknown_id: int | None = None
    symbols: str = ""  # a hash of its vocabulary, where it has no identity


def characters_of(text: str) -> str:
    """The two ways to write an accented letter are one character."""
    return unicodedata.normalize("NFC", text)


def _each(function: Callable[[str], Sequence[int]], texts: list[str]) -> list[Sequence[int]]:
    return list(map(function, texts))


def _look_up(ids: dict[str, int], text: str) -> list[int]:
    try:
        return [ids[character] for character in characters_of(text)]
    except KeyError as error:
        raise ValueError(f"the character {error} is not in the vocabulary") from None


def _spell(vocabulary: Sequence[str], ids: list[int]) -> str:
    return "".join(vocabulary[number] for number in ids if 0 <= number < len(vocabulary))


def for_characters(vocabulary: Sequence[str]) -> Tokenizer:
    ids = {characters_of(symbol): number for number, symbol in enumerate(vocabulary)}
    if len(ids) < len(vocabulary):
        raise GrainspeechError(f"Tokens: the vocabulary {brief(vocabulary)} has a character twice.")
    encode = functools.partial(_each, functools.partial(_look_up, ids))
    return Tokenizer(encode, ascii(list(ids)), len(vocabulary), functools.partial(_spell, vocabulary))


def _load(name: str | Path) -> Any:
    """A SentencePiece model, a tokenizer.json, or a Hugging Face folder or model name."""
    path = Path(name).expanduser()
    purpose = f"The tokenizer {str(name)!r}"
    module = {".model": "sentencepiece", ".json": "tokenizers"}.get(path.suffix, "transformers")
    library = import_extra(module, "transformers" if module == "transformers" else "text", purpose)
    try:
        if module == "sentencepiece":
            return library.SentencePieceProcessor(model_file=str(path))
        if module == "tokenizers":
            return library.Tokenizer.from_file(str(path))
        return library.AutoTokenizer.from_pretrained(str(path) if path.exists() else str(name), trust_remote_code=False)
    except Exception as error:  # tokenizers raises the bare class
        raise GrainspeechError(f"{purpose} cannot be loaded: {brief(str(error), 300)}") from None


def _encode_fast(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    return [encoding.ids for encoding in tokenizer.encode_batch(texts, add_special_tokens=False)]


def adapt(given: Any) -> Tokenizer:
    """A `Tokenizer` for what the user gave.

    No special tokens are added, and a tokenizer's own padding and truncation are switched off.
    """
    if isinstance(given, str | Path):
        given = _load(given)
    if hasattr(given, "serialized_model_proto"):
        identity = xxhash.xxh3_128_hexdigest(given.serialized_model_proto())
        encode = functools.partial(given.encode, out_type=int, enable_sampling=False)
        return Tokenizer(encode, identity, len(given), given.decode, given.unk_id())
    fast = getattr(given, "backend_tokenizer", given)
    if hasattr(fast, "to_str") and hasattr(fast, "encode_batch"):
        unpadded = type(fast).from_str(fast.to_str())
        unpadded.no_padding()
        unpadded.no_truncation()
        identity = unpadded.to_str()
        encode = functools.partial(_encode_fast, unpadded)
        model = json.loads(identity)["model"]
        unknown = unpadded.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")
        return Tokenizer(encode, identity, unpadded.get_vocab_size(), given.decode, unknown)
    if hasattr(given, "convert_tokens_to_ids"):  # a transformers tokenizer written in Python
        encode = functools.partial(_each, functools.partial(given.encode, add_special_tokens=False))
        is_ctc = "group_tokens" in inspect.signature(given.convert_tokens_to_string).parameters  # it would merge "ll"
        decode = functools.partial(given.decode, group_tokens=False) if is_ctc else given.decode
        symbols = xxhash.xxh3_128_hexdigest(ascii(sorted(given.get_vocab().items())).encode())
        return Tokenizer(encode, None, len(given), decode, given.unk_token_id, symbols)
    if not callable(given):
        raise GrainspeechError(
            f"Tokens: tokenizer is {brief(given)}; it should be {CHARACTERS!r}, a SentencePiece or Hugging Face "
            "tokenizer or the path of one, or a function from text to ids."
        )
    return Tokenizer(functools.partial(_each, given), None)
