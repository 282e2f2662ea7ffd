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
from grainspeech.targets.common import IGNORED, Count, Pretrained, TokenCounts, digest, require_padded
from grainspeech.targets.conversations import Conversations, Part, names_in, recordings_in

_DATE = datetime.date(2024, 7, 26)  # which Llama's templates write where they have no other
_READ_AT_ONCE = 1024  # conversations
_LABELS = ("speaker", "label", "lang", "language", "gender", "speed")
# From frames of 10 ms.
_FORMULAS: dict[str, Callable[[Any], Any]] = {
    "qwen2_audio": lambda frames: ((frames - 1) // 2 - 1) // 2 + 1,
    "qwen3_omni": lambda frames: 13 * (frames // 100) - (frames % 100) // -8,
    "ultravox": lambda frames: 188 * (frames // 3000) - (frames % 3000) // -16,
    "voxtral": lambda frames: 375 * -(frames // -3000),
}
Message = dict[Literal["role", "content"], str]


@dataclasses.dataclass(frozen=True)
class Chat(gs.Field):
    """A conversation through a chat template: `input_ids`, `labels` (not shifted, and -100 outside the loss) and
    bool `loss_mask`, all (rows, tokens).

    A recording is as many placeholders as the encoder makes of its array's true length. For each, the batch has
    `<name>_token_start` and `<name>_token_count`, int32 (rows,); both are 0 where a row does not have it.

    Args:
      tokenizer: A model's name or folder, or its tokenizer or processor.
      messages: Each has a `role` and a `content`, in which `{name}` is a column or one of `recordings`.
        Or a function `(example, rng)` that gives such messages anew in each epoch, which needs `max_length`. Its
        `content` may also be a list of parts, as in transformers, whose text is taken as it is.
      column: Holds an example's own messages, in the form of transformers. Where it is None, `messages` are used.
      recordings: The arrays of `Audio` or `Features` fields that a conversation can have. By default, all of them.
      audio_tokens: `qwen2_audio`, `qwen3_omni`, `ultravox` or `voxtral`; or a function from an array of
        `<name>_lengths` to their counts, which never falls as a length grows.
      placeholder: A token of the tokenizer.
      loss: On every turn of the assistant, on its last, or on all the text.
      max_length: Every row has this room, and nothing is measured. Needed for a crop's text or a partner's columns.
      date: Today, for a template that writes the date. It is 26 July 2024 by default, so that a run that is resumed
        gets the same tokens.
      prompt_only: For `generate`. A last message of the assistant is left out, and the row ends with the assistant's
        header. It is padded on the left, and int32 `attention_mask` takes the place of `labels` and `loss_mask`.

    >>> messages = [{"role": "user", "content": "{audio}?"}, {"role": "assistant", "content": "{text}"}]
    >>> chat = gs.targets.Chat("llm", messages, audio_tokens="ultravox")
    >>> loader = gs.Loader(corpus[:1], gs.Fixed(1), [gs.Audio(), chat])
    >>> loader.fields["chat"].decode(loader.batches[0]["labels"][0])
    'aa<|im_end|>'
    """

    tokenizer: Any = dataclasses.field(compare=False)  # it is known by its content, in `checksum`
    messages: tuple[Message, ...] | Callable[[Any, np.random.Generator], Any] = ()
    _: dataclasses.KW_ONLY
    column: str | None = None
    recordings: tuple[str, ...] | None = None
    audio_tokens: Literal["qwen2_audio", "qwen3_omni", "ultravox", "voxtral"] | Callable[[Any], Any] = "qwen2_audio"
    placeholder: str = "<|AUDIO|>"
    loss: Literal["assistant", "last", "all"] = "assistant"
    max_length: Count | None = None
    date: datetime.date | None = None
    prompt_only: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.messages or self.column) or any(len(message) != 2 for message in self.listed_messages):
            raise gs.GrainspeechError("Chat needs messages, each with a role and a content, or a column of them.")
        try:
            names_in(self.listed_messages)
        except ValueError as error:
            raise gs.GrainspeechError(f"Chat: messages cannot be read: {error}. Write a brace twice.") from None
        if callable(self.messages) and not self.max_length:
            raise gs.GrainspeechError("Chat needs max_length, since a function's messages change every epoch.")

    @property
    def listed_messages(self) -> list[Any]:
        """Those that are known beforehand, and that the rows show."""
        return [] if callable(self.messages) else self.shown(self.messages)

    def shown(self, messages: Any) -> list[Any]:
        """A conversation, without its last answer if it is to be a prompt."""
        ends_with_answer = bool(messages) and messages[-1].get("role") == "assistant"
        return list(messages[:-1] if self.prompt_only and ends_with_answer else messages)

    @property
    def pad_side(self) -> str:
        return "left" if self.prompt_only else "right"

    def counter(self, corpus: gs.Corpus) -> TokenCounts:
        """For `Corpus.filter`. It sees no other field, so it counts the main audio as whole and without transforms."""
        examples = gs.Examples(corpus)
        if callable(self.messages) or callable(self.audio_tokens) or examples.is_random:
            raise gs.GrainspeechError(
                "filter cannot count the tokens of a Chat on a crop, or one whose messages or audio_tokens are a "
                "function. Use max_duration, and tokens=gs.Tokens(column, tokenizer) for its text."
            )
        return BoundChat(self, examples).counter(examples)

    def bind(self, examples: gs.Examples) -> "BoundChat":
        return BoundChat(self, examples)


class BoundChat:
    """What `loader.fields["chat"]` gives.

    Attributes:
      recordings: The names of the arrays that conversations can have.
      has_one_form: Whether every row is made from the same messages.
      marks_answers: Whether the labels are the assistant's turns alone.
    """

    def __init__(self, field: Chat, examples: gs.Examples) -> None:
        self._field = field
        self._pretrained = Pretrained(field.tokenizer)
        self._names = names_in(field.listed_messages)
        self.has_one_form = not (field.column or callable(field.messages))
        self.is_prompt_only = field.prompt_only
        self.marks_answers = field.loss != "all"
        self._measures: dict[tuple[str, ...], Callable[[Any], Any]] = {}
        if not self._pretrained.chat_template:
            raise gs.GrainspeechError("Chat: the tokenizer has no chat template. Set its chat_template.")
        if field.column and field.column not in examples.corpus.columns:
            raise gs.GrainspeechError(f"Chat: there is no column {field.column!r}, only {examples.corpus.columns}.")
        self.has_dated_template = "strftime_now" in str(self._pretrained.chat_template)
        read = [name.rpartition(".")[2] for name in (*self._names, field.column or "", "supervisions")]
        known = digest(self._pretrained.checksum, self._pretrained.chat_template, *map(examples.checksum, read))
        self.checksum = None if callable(field.messages) else known  # a function may read any column

    def _take_recordings(self, examples: gs.Examples, rates: dict[str, int]) -> list[str]:
        """Prepares for recordings of so many steps a second. Returns the columns that the messages name."""
        field = self._field
        self._rates = rates
        self.recordings = list(rates)
        self._placeholder = self._pretrained.id_of(field.placeholder) if self.recordings else -1
        self._conversations = Conversations(self._pretrained, field.placeholder, self.recordings, field.date or _DATE)
        columns = [name for name in self._names if name not in self.recordings]
        if unknown := [name for name in columns if name.rpartition(".")[2] not in examples.corpus.columns]:
            raise gs.GrainspeechError(
                f"Chat: {{{unknown[0]}}} is none of the recordings {self.recordings} or columns "
                f"{examples.corpus.columns}."
            )
        return columns

    def counter(self, examples: gs.Examples) -> TokenCounts:
        if self._field.recordings not in (None, (), ("audio",)) or any("." in name for name in self._names):
            raise gs.GrainspeechError("filter counts the tokens of a Chat whose only recording is the main audio.")
        has_audio = (
            self._field.recordings != () and self._pretrained.fast.token_to_id(self._field.placeholder) is not None
        )
        self._take_recordings(examples, {"audio": 16000} if has_audio else {})

        def samples(name: str, indices: Any) -> Any:
            is_heard = np.array(examples.corpus.column("channels", indices)) > 0
            return np.ceil(examples.durations(indices) * 16000 - 1e-6) * is_heard

        return TokenCounts(
            functools.partial(self._lengths, examples, samples), digest(self._field.describe(), self.checksum)
        )

    def specs(self, examples: gs.Examples) -> Mapping[str, gs.Spec]:
        field, tokenizer = self._field, self._pretrained.tokenizer
        names = list(_heard_arrays(examples) if field.recordings is None else field.recordings)
        columns = self._take_recordings(examples, {name: self._rate_of(examples, name) for name in names})
        if not field.max_length and any("." in name or (name == "text" and examples.is_random) for name in columns):
            raise gs.GrainspeechError("Chat needs max_length, since a crop's text and a partner change every epoch.")
        self._warn_of_unused(examples)
        lengths = functools.partial(self._lengths, examples, examples.lengths)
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
        self._padding = padding
        specs = {"input_ids": gs.Spec((None,), "int32", pad_value=padding, **sizes)}
        if field.prompt_only:
            specs["attention_mask"] = gs.Spec((None,), "int32", like="input_ids")
        else:
            specs["labels"] = gs.Spec((None,), "int32", pad_value=IGNORED, like="input_ids", describes=describes)
            specs["loss_mask"] = gs.Spec((None,), "bool", like="input_ids")
        places = (f"{name}_token_{what}" for name in self.recordings for what in ("start", "count"))
        return specs | dict.fromkeys(places, gs.Spec((), "int32"))

    def _warn_of_unused(self, examples: gs.Examples) -> None:
        """Of a recording that the model would never hear."""
        if self._field.recordings is not None or (self.has_one_form and set(self.recordings) <= set(self._names)):
            return
        for name in self.recordings:
            is_used = name in self._names if self.has_one_form else self._is_in_some_conversation(examples, name)
            if not is_used:
                warnings.warn(
                    f"Chat: the conversations do not use {name!r}, so it gets no tokens. Put {{{name}}} in a message, "
                    "or leave it out of recordings=.",
                    stacklevel=1,
                )

    def _is_in_some_conversation(self, examples: gs.Examples, name: str) -> bool:
        """It is taken to be in the messages of a function, which `load` looks at."""
        column = self._field.column
        if not column or callable(self._field.messages):
            return True
        for indices in examples.chunks():
            heard = indices[examples.lengths(name, indices) > 0]
            for first in range(0, len(heard), _READ_AT_ONCE):
                for messages in examples.corpus.column(column, heard[first : first + _READ_AT_ONCE]):
                    if name in (recordings_in(messages) if messages else self._names):
                        return True
        return False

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
        names = names_in([one for one in field.listed_messages if one["role"] == "assistant"])
        return [name for name in (*names, field.column) if name and name not in (*_LABELS, *self.recordings)]

    def _counts(self, name: str, lengths: NDArray[Any]) -> NDArray[np.int64]:
        lengths = lengths.astype(np.int64)
        formula = self._field.audio_tokens
        counts = formula(lengths) if callable(formula) else _FORMULAS[formula](-(-lengths * 100 // self._rates[name]))
        return np.where(lengths > 0, np.maximum(counts, 0), 0)

    def _lengths(self, examples: gs.Examples, steps_of: Callable[[str, Any], Any], indices: Any) -> Any:
        """The tokens of some examples. Which recordings an example has changes its text, so each set has a pass."""
        counts = np.zeros((len(indices), len(self.recordings)), np.int64)
        for number, name in enumerate(self.recordings):
            counts[:, number] = self._counts(name, steps_of(name, indices))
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
            ids, _, used = self._encoded(example, list(present), None)
            yield [len(ids), *(name in used for name in self.recordings)]

    def _turns(self, example: Any, rng: np.random.Generator | None) -> list[tuple[str, list[Part]]]:
        field, conversations = self._field, self._conversations
        if field.column and (own := example[field.column]):
            return [(message["role"], conversations.stored(message["content"])) for message in field.shown(own)]
        if not field.messages:
            raise ValueError(f"its column {field.column!r} is empty, and no messages were given")
        messages = field.listed_messages
        if callable(field.messages) and rng:
            messages = field.messages(example, rng)
            if not isinstance(messages, list | tuple) or not all(isinstance(one, Mapping) for one in messages):
                raise TypeError(f"the function must give a list of messages, and gave {messages!r}")
            messages = field.shown(messages)
        turns = []
        for message in messages:
            content = message["content"]
            is_template = isinstance(content, str)
            turns.append(
                (
                    message["role"],
                    conversations.filled_in(content, example) if is_template else conversations.stored(content),
                )
            )
        return turns

    def _answering(self, roles: list[str]) -> list[int]:
        """The turns that are in the loss, unless all the text is or none."""
        if self._field.prompt_only or self._field.loss == "all":
            return []
        numbers = [number for number, role in enumerate(roles) if role == "assistant"]
        if not numbers:
            raise ValueError(f"nothing is in the loss, since no role is 'assistant': {roles}")
        return numbers[-1:] if self._field.loss == "last" else numbers

    def _encoded(
        self, example: Any, present: list[str], rng: np.random.Generator | None
    ) -> tuple[NDArray[np.int32], NDArray[np.bool_], list[str]]:
        """The ids with one placeholder for each recording, whether each is in the loss, and those recordings."""
        field = self._field
        try:
            turns = self._turns(example, rng)
            if not turns:
                raise ValueError("it has no messages, apart from any answer that prompt_only leaves out")
            turns = [(role, [one for one in parts if one.get("audio") in (None, *present)]) for role, parts in turns]
            answering = self._answering([role for role, _ in turns])
            text, used, answers = self._conversations.render(turns, answering, field.prompt_only)
        except (ValueError, KeyError, TypeError) as error:
            raise gs.GrainspeechError(f"Chat, example {example['id']!r}: {type(error).__name__}: {error}.") from error
        encoded = self._pretrained.encode(text)
        ids = np.array(encoded.ids, np.int32)
        (starts, ends) = np.array(encoded.offsets).T
        in_loss = np.full(len(ids), field.loss == "all")
        for first, end in answers:
            in_loss |= (ends > first) & (starts < end)
        in_loss[0] = False  # nothing predicts it, and in a packed row the example before it would
        return ids, in_loss & (ids != self._placeholder), used

    def load(self, rows: gs.Rows) -> Mapping[str, Any]:
        counts = {name: self._counts(name, rows.output(f"{name}_lengths")) for name in self.recordings}
        made: dict[str, Any] = {"input_ids": [], "labels": [], "loss_mask": []}
        made |= {
            f"{name}_token_{what}": np.zeros(len(rows), np.int32) for name in counts for what in ("start", "count")
        }
        is_drawn = callable(self._field.messages)
        generators: Any = rows.generators("chat") if is_drawn else [None] * len(rows)
        for row, example in enumerate(rows):
            present = [name for name in counts if counts[name][row]]
            ids, in_loss, used = self._encoded(example, present, generators[row])
            if is_drawn and present and not used and self._field.recordings is None:
                warnings.warn(
                    f"Chat: the function gave messages that use none of {present}, so the audio gets no tokens. "
                    "If that is meant, list them in recordings=.",
                    stacklevel=1,
                )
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
        return self._as_prompts(rows, made) if self._field.prompt_only else made

    def _as_prompts(self, rows: gs.Rows, made: dict[str, Any]) -> dict[str, Any]:
        """Pads the rows on the left, and moves the places of their recordings with them."""
        lengths = np.array(list(map(len, made["input_ids"])), np.int32)
        width = rows.width("input_ids", lengths)
        if lengths.max() > width:
            example = rows.column("id")[lengths.argmax()]
            raise gs.GrainspeechError(
                f"Chat, example {example!r}: it has {lengths.max()} tokens, and max_length is {width}."
            )
        is_token = np.arange(width) >= width - lengths[:, None]
        ids = np.full(is_token.shape, self._padding, np.int32)
        ids[is_token] = np.concatenate(made["input_ids"])
        prompts = {"input_ids": ids, "input_ids_lengths": lengths, "attention_mask": is_token.astype(np.int32)}
        for name in self.recordings:
            counts = prompts[f"{name}_token_count"] = made[f"{name}_token_count"]
            prompts[f"{name}_token_start"] = np.where(counts > 0, made[f"{name}_token_start"] + width - lengths, 0)
        return prompts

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
