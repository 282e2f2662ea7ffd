"""What `Tokens` can do to a text before it is tokenised."""

import functools
import re
import unicodedata
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from grainspeech.base.errors import brief
from grainspeech.base.fingerprints import describe_value, hash_texts
from grainspeech.fields.text.tokenizers import Tokenizer

NormalizeStep = Literal["lower", "upper", "no_punctuation", "nfkc"] | Callable[[str], str]


def _without_punctuation(text: str) -> str:
    """An apostrophe within a word stays."""
    letters = text.replace("\u2019", "'")
    spaced = (" " if unicodedata.category(letter)[0] == "P" and letter != "'" else letter for letter in letters)
    return re.sub(r"(?<!\w)'|'(?!\w)", " ", "".join(spaced))


_STEPS: dict[Any, Callable[[str], str]] = {
    "lower": str.lower,
    "upper": str.upper,
    "no_punctuation": _without_punctuation,
    "nfkc": functools.partial(unicodedata.normalize, "NFKC"),
}


class Normalizer(NamedTuple):
    """The steps that are done to a text before it is tokenised."""

    steps: tuple[NormalizeStep, ...] = ()

    def __call__(self, text: str) -> str:
        for step in self.steps:
            if not isinstance(text := (step if callable(step) else _STEPS[step])(text), str):
                raise ValueError(f"normalize must give text, and gave {brief(text)}")
        return " ".join(text.split()) if self.steps else text

    @property
    def identity(self) -> str | None:
        """Text that tells it from any other normalizer, or None if it has a function."""
        return None if any(map(callable, self.steps)) else "".join(f" {step}" for step in self.steps)

    def before(self, tokenizer: Tokenizer) -> Tokenizer:
        if not self.steps:
            return tokenizer
        return tokenizer._replace(
            encode=functools.partial(_encode_normalized, self, tokenizer.encode),
            identity=tokenizer.identity and self.identity and tokenizer.identity + self.identity,
            symbols=hash_texts(tokenizer.symbols, tokenizer.identity or "", *map(describe_value, self.steps)),
        )


def _encode_normalized(normalize: Normalizer, encode: Callable[[list[str]], Any], texts: list[str]) -> Any:
    return encode([normalize(text) for text in texts])
