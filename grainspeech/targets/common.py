"""What several targets need."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import pydantic
import xxhash

import grainspeech as gs

IGNORED = -100  # the label that transformers' losses pass over
Count = Annotated[int, pydantic.Field(gt=0)]
Natural = Annotated[int, pydantic.Field(ge=0)]
Positive = Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, pydantic.Field(ge=0, le=1)]


def digest(*parts: Any) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(parts).encode())


def require_padded(examples: gs.Examples, name: str, user: gs.Field) -> gs.Spec:
    """Another field's array, which has lengths."""
    if name not in examples.specs or f"{name}_lengths" not in examples.specs:
        padded = [other for other in examples.specs if f"{other}_lengths" in examples.specs]
        raise gs.GrainspeechError(f"{user.describe()} needs a field that makes {name!r}. The others make {padded}.")
    return examples.specs[name]


def partners_texts(examples: gs.Examples, partner: str | None) -> list[str]:
    """The arrays of the batch that hold the tokens of a partner's text."""
    padded = [name for name in examples.specs if f"{name}_lengths" in examples.specs]
    makers = {name: examples.maker_of(name) for name in padded}
    own = [name for name in padded if partner and getattr(makers[name], "partner", None) == partner]
    return [name for name in own if hasattr(makers[name], "decode")]


class TokenCounts(NamedTuple):
    """What `Corpus.filter(tokens=...)` asks of a field: from indices to those examples' token counts."""

    counts: Callable[[Any], Any]
    checksum: str

    def __call__(self, indices: Any) -> Any:
        return self.counts(indices)

    def ctc_frames(self, indices: Any) -> Any:
        raise gs.GrainspeechError("filter: ctc needs a Tokens field as tokens=.")


class Pretrained:
    """A tokenizer of transformers, given as itself, as a processor that has one, or by its name or folder.

    Attributes:
      fast: A copy that never pads or truncates, and that threads can share.
    """

    def __init__(self, given: Any) -> None:
        loaded = _load(given) if isinstance(given, str | Path) else given
        self.tokenizer = getattr(loaded, "tokenizer", loaded)
        self.chat_template = getattr(loaded, "chat_template", None) or getattr(self.tokenizer, "chat_template", None)
        if (backend := getattr(self.tokenizer, "backend_tokenizer", None)) is None:
            raise gs.GrainspeechError(f"Expected a fast tokenizer of transformers or its name, and got {type(loaded)}.")
        self.fast = type(backend).from_str(backend.to_str())
        self.fast.no_padding()
        self.fast.no_truncation()
        self.fast.post_processor = None  # it changes with the language that a Whisper tokenizer is set to
        self.checksum = digest(self.fast.to_str())

    def encode(self, text: str) -> Any:
        return self.fast.encode(text, add_special_tokens=False)

    def id_of(self, *spellings: str) -> int:
        for token in spellings:
            if (number := self.fast.token_to_id(token)) is not None:
                return number
        raise gs.GrainspeechError(f"The tokenizer {self.tokenizer.name_or_path!r} has no token {spellings[0]!r}.")


def _load(name: str | Path) -> Any:
    try:
        import transformers
    except ImportError as error:
        cure = 'In a clone of grainspeech, run: pip install ".[transformers]"'
        raise gs.GrainspeechError(f"The tokenizer {str(name)!r} needs transformers ({error}). {cure}") from error
    try:
        return transformers.AutoTokenizer.from_pretrained(str(name), trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise gs.GrainspeechError(f"The tokenizer {str(name)!r} cannot be loaded: {error}") from None
