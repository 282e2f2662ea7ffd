"""The `Chat` field."""

import dataclasses
import datetime
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import grainspeech as gs
from grainspeech.targets.common import IGNORED, Count, Pretrained, digest, require_padded
from grainspeech.targets.conversations import Conversations, names_in

_DATE = datetime.date(2024, 7, 26)  # which Llama's templates write where they have no other
_LABELS = ("speaker", "label", "lang", "language", "gender", "speed")
# From frames of 10 ms.
_FORMULAS: dict[str, Callable[[Any], Any]] = {
    "qwen2_audio": lambda frames: ((frames - 1) // 2 - 1) // 2 + 1,
    "qwen3_omni": lambda frames: 13 * (frames // 100) - (frames % 100) // -8,
    "ultravox": lambda frames: 188 * (frames // 3000) - (frames % 3000) // -16,
}


@dataclasses.dataclass(frozen=True)
class Chat(gs.Field):
    """A conversation through a chat template: `input_ids`, `labels` (not shifted, and -100 outside the loss) and
    bool `loss_mask`, all (rows, tokens).

    A recording is as many placeholders as the encoder makes of its array's true length. For each, the batch has
    `<name>_token_start` and `<name>_token_count`, int32 (rows,); both are 0 where a row does not have it.

    Args:
      tokenizer: A model's name or folder, or its tokenizer or processor.
      messages: Each has a `role` and a `content`, in which `{name}` is a column or one of `recordings`.
      column: Holds an example's own messages, in the form of transformers. Where it is None, `messages` are used.
      recordings: The arrays of `Audio` or `Features` fields that a conversation can have. By default, all of them.
      audio_tokens: `qwen2_audio`, `qwen3_omni` or `ultravox`; or a function from an array of `<name>_lengths` to their
        counts, which never falls as a length grows.
      placeholder: A token of the tokenizer.
      loss: On every turn of the assistant, on its last, or on all the text.
      max_length: Every row has this room, and nothing is measured. Needed for a crop's text or a partner's columns.
      date: Today, for a template that writes the date. It is 26 July 2024 by default, so that a run that is resumed
        gets the same tokens.

    >>> messages = [{"role": "user", "content": "{audio}?"}, {"role": "assistant", "content": "{text}"}]
    >>> chat = gs.targets.Chat("llm", messages, audio_tokens="ultravox")
    >>> loader = gs.Loader(corpus[:1], gs.Fixed(1), [gs.Audio(), chat])
    >>> loader.fields["chat"].decode(loader.batches[0]["labels"][0])
    'aa<|im_end|>'
    """

    tokenizer: Any = dataclasses.field(compare=False)  # it is known by its content, in `checksum`
    messages: tuple[dict[Literal["role", "content"], str], ...] = ()
    _: dataclasses.KW_ONLY
    column: str | None = None
    recordings: tuple[str, ...] | None = None
    audio_tokens: Literal["qwen2_audio", "qwen3_omni", "ultravox"] | Callable[[Any], Any] = "qwen2_audio"
    placeholder: str = "<|AUDIO|>"
    loss: Literal["assistant", "last", "all"] = "assistant"
    max_length: Count | None = None
    date: datetime.date | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.messages or self.column) or any(len(message) != 2 for message in self.messages):
            raise gs.GrainspeechError("Chat needs messages, each with a role and a content, or a column of them.")
        try:
            names_in(self.messages)  # type: ignore[arg-type]
        except ValueError as error:
            raise gs.GrainspeechError(f"Chat: messages cannot be read: {error}. Write a brace twice.") from None

    def bind(self, examples: gs.Examples) -> "BoundChat":
        return BoundChat(self, examples)


class BoundChat:
    """What `loader.fields["chat"]` gives. `recordings` are the names of the arrays that conversations can have."""

    def __init__(self, field: Chat, examples: gs.Examples) -> None:
        self._field = field
        self._pretrained = Pretrained(field.tokenizer)
        self._names = names_in(field.messages)  # type: ignore[arg-type]
        if not self._pretrained.chat_template:
            raise gs.GrainspeechError("Chat: the tokenizer has no chat template. Set its chat_template.")
        if field.column and field.column not in examples.corpus.columns:
            raise gs.GrainspeechError(f"Chat: there is no column {field.column!r}, only {examples.corpus.columns}.")
        self.has_dated_template = "strftime_now" in str(self._pretrained.chat_template)
        read = [name.rpartition(".")[2] for name in (*self._names, field.column or "", "supervisions")]
        self.checksum = digest(self._pretrained.checksum, self._pretrained.chat_template, *map(examples.checksum, read))

    def specs(self, examples: gs.Examples) -> Mapping[str, gs.Spec]:
        field, tokenizer = self._field, self._pretrained.tokenizer
        self.recordings = list(_heard_arrays(examples) if field.recordings is None else field.recordings)
        self._placeholder = self._pretrained.id_of(field.placeholder) if self.recordings else -1
        self._conversations = Conversations(self._pretrained, field.placeholder, self.recordings, field.date or _DATE)
        self._rates = {name: self._rate_of(examples, name) for name in self.recordings}
        columns = [name for name in self._names if name not in self.recordings]
        if unknown := [name for name in columns if name.rpartition(".")[2] not in examples.corpus.columns]:
            raise gs.GrainspeechError(
                f"Chat: {{{unknown[0]}}} is none of the recordings {self.recordings} or columns "
                f"{examples.corpus.columns}."
            )
        if not field.max_length and any("." in name or (name == "text" and examples.is_random) for name in columns):
            raise gs.GrainspeechError("Chat needs max_length, since a crop's text and a partner change every epoch.")
        self._measures: dict[tuple[str, ...], Callable[[Any], Any]] = {}
        lengths = functools.partial(self._lengths, examples)
        sizes: Any = {"max_length": field.max_length} if field.max_length else {"lengths": lengths}
        answers = [name for name in self._answer_columns() if "." not in name]
        if self.recordings and (
            uncut := [name for name in answers if name != "text" and examples.describes_more(name)]
        ):
            warnings.warn(
                f"Chat: {uncut[0]!r} is that of the whole recording, and the audio is only a part. If it is a "
                "transcript or a translation, make it the column `text` before cutting.",
                stacklevel=1,
            )
        describes: Any = "text" if "text" in columns or answers else None
        padding = next((number for number in (tokenizer.pad_token_id, tokenizer.eos_token_id) if number is not None), 0)
        if padding == self._placeholder:  # a model would count padding as audio
            padding = 1 if padding == 0 else 0
        return {
            "input_ids": gs.Spec((None,), "int32", pad_value=padding, **sizes),
            "labels": gs.Spec((None,), "int32", pad_value=IGNORED, like="input_ids", describes=describes),
            "loss_mask": gs.Spec((None,), "bool", like="input_ids"),
            **{f"{name}_token_{what}": gs.Spec((), "int32") for name in self.recordings for what in ("start", "count")},
        }

    def _rate_of(self, examples: gs.Examples, name: str) -> int:
        """Features are taken to have 100 frames a second."""
        shape = require_padded(examples, name, self._field).shape
        maker = examples.maker_of(name)
        if shape != (None,) and hasattr(maker, "frame_shape"):
            return 100
        return getattr(maker, "sample_rate", None) or getattr(maker, "frame_rate", None) or 16000

    def _answer_columns(self) -> list[str]:
        """Those that may hold what is said, as opposed to a label of the whole recording."""
        field = self._field
        names = names_in([one for one in field.messages if one["role"] == "assistant"])  # type: ignore[misc]
        return [name for name in (*names, field.column) if name and name not in (*_LABELS, *self.recordings)]

    def _counts(self, name: str, lengths: NDArray[Any]) -> NDArray[np.int64]:
        lengths = lengths.astype(np.int64)
        formula = self._field.audio_tokens
        counts = formula(lengths) if callable(formula) else _FORMULAS[formula](-(-lengths * 100 // self._rates[name]))
        return np.where(lengths > 0, np.maximum(counts, 0), 0)

    def _lengths(self, examples: gs.Examples, indices: Any) -> Any:
        """The tokens of some examples. Which recordings an example has changes its text, so each set has a pass."""
        counts = np.zeros((len(indices), len(self.recordings)), np.int64)
        for number, name in enumerate(self.recordings):
            counts[:, number] = self._counts(name, examples.lengths(name, indices))
        lengths = np.zeros(len(indices), np.int64)
        waiting = np.ones(len(indices), bool)
        while waiting.any():
            has_recording = counts[waiting.argmax()] > 0
            is_alike = ((counts > 0) == has_recording).all(axis=1)
            present = tuple(itertools.compress(self.recordings, has_recording))
            numbers = self._measures_with(examples, present)(indices[is_alike])
            # The one placeholder of each recording that is used becomes so many tokens.
            lengths[is_alike] = numbers[:, 0] + (numbers[:, 1:] * (counts[is_alike] - 1)).sum(axis=1)
            waiting &= ~is_alike
        return lengths

    def _measures_with(self, examples: gs.Examples, present: tuple[str, ...]) -> Callable[[Any], Any]:
        if present not in self._measures:
            key = digest(self._field.describe(), self.checksum, self.recordings, present)
            measure = functools.partial(self._measure, present)
            self._measures[present] = examples.measure_each(key, measure, 1 + len(self.recordings))
        return self._measures[present]

    def _measure(self, present: tuple[str, ...], rows: Any) -> Iterator[list[int]]:
        """Yields each example's tokens, with one placeholder for each recording, and whether it uses each."""
        for example in rows:
            ids, _, used = self._encoded(example, list(present))
            yield [len(ids), *(name in used for name in self.recordings)]

    def _encoded(self, example: Any, present: list[str]) -> tuple[NDArray[np.int32], NDArray[np.bool_], list[str]]:
        """The ids with one placeholder for each recording, whether each is in the loss, and those recordings."""
        field, conversations = self._field, self._conversations
        try:
            if field.column and (own := example[field.column]):
                turns = [(message["role"], conversations.stored(message["content"])) for message in own]
            elif field.messages:
                turns = [(one["role"], conversations.filled_in(one["content"], example)) for one in field.messages]
            else:
                raise ValueError(f"its column {field.column!r} is empty, and no messages were given")
            turns = [(role, [one for one in parts if one.get("audio") in (None, *present)]) for role, parts in turns]
            text, used, answers = conversations.render(turns)
            if not answers and field.loss != "all":
                raise ValueError(f"nothing is in the loss, since no role is 'assistant': {[role for role, _ in turns]}")
        except (ValueError, KeyError, TypeError) as error:
            raise gs.GrainspeechError(f"Chat, example {example['id']!r}: {type(error).__name__}: {error}.") from error
        encoded = self._pretrained.encode(text)
        ids = np.array(encoded.ids, np.int32)
        (starts, ends) = np.array(encoded.offsets).T
        in_loss = np.full(len(ids), field.loss == "all")
        for first, end in answers[-1:] if field.loss == "last" else answers:
            in_loss |= (ends > first) & (starts < end)
        in_loss[0] = False  # nothing predicts it, and in a packed row the example before it would
        return ids, in_loss & (ids != self._placeholder), used

    def load(self, rows: gs.Rows) -> Mapping[str, Any]:
        counts = {name: self._counts(name, rows.output(f"{name}_lengths")) for name in self.recordings}
        made: dict[str, Any] = {"input_ids": [], "labels": [], "loss_mask": []}
        made |= {
            f"{name}_token_{what}": np.zeros(len(rows), np.int32) for name in counts for what in ("start", "count")
        }
        for row, example in enumerate(rows):
            ids, in_loss, used = self._encoded(example, [name for name in counts if counts[name][row]])
            repeats = np.ones(len(ids), np.int64)
            places = np.flatnonzero(ids == self._placeholder)
            repeats[places] = [counts[name][row] for name in used]
            for name, start in zip(used, (np.cumsum(repeats) - repeats)[places], strict=True):
                made[f"{name}_token_start"][row], made[f"{name}_token_count"][row] = start, counts[name][row]
            for key, values in {
                "input_ids": ids,
                "labels": np.where(in_loss, ids, IGNORED),
                "loss_mask": in_loss,
            }.items():
                made[key].append(np.repeat(values, repeats))
        return made

    def decode(self, ids: Any) -> str:
        """With its special tokens. Negative ids are passed over."""
        return self._pretrained.fast.decode([int(number) for number in ids if number >= 0], skip_special_tokens=False)


def _heard_arrays(examples: gs.Examples) -> Iterator[str]:
    """Audio and features are known by their fields, which say their rate or their frames."""
    for name in list(examples.specs):
        if f"{name}_lengths" in examples.specs and any(
            hasattr(examples.maker_of(name), attribute) for attribute in ("sample_rate", "frame_shape")
        ):
            yield name
