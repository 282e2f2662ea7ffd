"""The `Whisper` field."""

import dataclasses
import functools
import importlib
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

import grainspeech as gs
from grainspeech.targets.common import IGNORED, Count, Pretrained, Share, TokenCounts, digest
from grainspeech.targets.timed_text import TICKS, timed_segments

_ENGLISH_ONLY_END = 50256  # the id of <|endoftext|> in the `.en` models
_TASKS = {"transcribe": "transcribe", "asr": "transcribe", "translate": "translate", "ast": "translate"}
# Where the standard codes of a language, which corpora use, are not Whisper's.
_LANGUAGES = {"jv": "jw", "nb": "no", "cmn": "zh", "fil": "tl", "iw": "he"}


class Opening(NamedTuple):
    """What a row's decoder is given before its text. The `.en` models have no language and task."""

    language: str | None  # as its token
    task: str | None
    prompt: tuple[int, ...]
    is_timed: bool


@dataclasses.dataclass(frozen=True)
class Whisper(gs.Field):
    """Whisper's `decoder_input_ids` and `labels`, int32 (rows, tokens), already shifted, from the column `text`.

    Labels are -100 on padding and on the prompt. An empty text gives the target for no speech. A target that is too
    long is an error, and only the prompt is ever shortened.

    Args:
      tokenizer: A model's name or folder, or its tokenizer or processor.
      language: A column, or else one language for all. Codes, such as `de` or `de-AT`, and English names will do.
      task: A column, or else `transcribe` or `translate`.
      timestamps: The chance that a row has the times of its supervisions.
      previous_text: The chance that a row has that column as its prompt. `join` and `segments` make it.
      leading_space: Starts a text without times with a space, as in Whisper's own training. transformers adds none.
      prompt: A function `(example, rng)` to a row's prompt or None, called anew in each epoch, as for biasing words.
      prompt_length: The most tokens of a prompt, which loses its start. Rows have that much room for a function's.

    >>> loader = gs.Loader(corpus, gs.Fixed(1), [gs.targets.Whisper("whisper", language="en")], shuffle=False)
    >>> loader.fields["whisper"].decode(loader.batches[0]["labels"][0])
    '<|en|><|transcribe|><|notimestamps|>aa<|endoftext|>'
    """

    tokenizer: Any = dataclasses.field(compare=False)  # it is known by its content, in `checksum`
    _: dataclasses.KW_ONLY
    language: str | None = None
    task: str = "transcribe"
    timestamps: Share = 0
    previous_text: Share = 0
    leading_space: bool = False
    max_length: Count = 448
    prompt: Callable[[Any, np.random.Generator], str | None] | None = None
    prompt_length: Count | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.prompt and self.previous_text:
            raise gs.GrainspeechError("Whisper takes prompt or previous_text. The function can read that column.")

    def counter(self, corpus: gs.Corpus) -> TokenCounts:
        """For `Corpus.filter`: the tokens of each target, without a prompt."""
        examples = gs.Examples(corpus)
        if examples.is_random:
            raise gs.GrainspeechError("A crop's tokens change every epoch. Filter by tokens before crop().")
        unlimited = dataclasses.replace(self, max_length=2**30, previous_text=0, prompt=None)
        return BoundWhisper(unlimited, examples).counter(examples)

    def bind(self, examples: gs.Examples) -> "BoundWhisper":
        return BoundWhisper(self, examples)


class BoundWhisper:
    """What `loader.fields["whisper"]` gives. `varies_by_row` is whether rows differ in more than their language."""

    def __init__(self, field: Whisper, examples: gs.Examples) -> None:
        self._field = field
        self._pretrained = Pretrained(field.tokenizer)
        columns = examples.corpus.columns
        id_of = self._pretrained.id_of
        self._start, self._end, self._previous, self._untimed = (
            id_of(f"<|{name}|>") for name in ("startoftranscript", "endoftext", "startofprev", "notimestamps")
        )
        self._no_speech = id_of("<|nospeech|>", "<|nocaptions|>")
        self._codes = importlib.import_module("transformers.models.whisper.tokenization_whisper").TO_LANGUAGE_CODE
        self._columns = {option for option in (field.language, field.task) if option and option in columns}
        if field.language is None and self._end != _ENGLISH_ONLY_END:
            raise gs.GrainspeechError("Whisper: this model is multilingual. Give language=, a column or a code.")
        if "text" not in columns:
            raise gs.GrainspeechError(f"Whisper needs a column 'text', and there are {columns}. See with_column.")
        if field.previous_text and "previous_text" not in columns:
            raise gs.GrainspeechError("Whisper: previous_text needs a column of that name. Call join() or segments().")
        read = ["text", "supervisions", "previous_text", *sorted(self._columns)]
        self._measured_from = digest(self._pretrained.checksum, *map(examples.checksum, read))
        self.checksum = None if field.prompt else self._measured_from  # a function may read any column
        self._corpus = examples.corpus
        self.varies_by_row = bool(
            field.task in self._columns or field.prompt or field.previous_text or 0 < field.timestamps < 1
        )

    def counter(self, examples: gs.Examples) -> TokenCounts:
        key = digest(self._field.describe(), self._measured_from)
        return TokenCounts(functools.partial(_first_numbers, examples.measure_each(key, self._longest)), key)

    def specs(self, examples: gs.Examples) -> Mapping[str, gs.Spec]:
        field = self._field
        measures = examples.measure_each(digest(field.describe(), self._measured_from), self._longest)
        sizes: Any = {"lengths": functools.partial(_first_numbers, measures)}
        if examples.is_random:
            sizes = {"max_length": field.max_length}
            for indices in examples.chunks():  # a crop's length is not known, but this finds most faults early
                measures(indices)
        describes: Any = "times" if field.timestamps else "text"
        return {
            "labels": gs.Spec((None,), "int32", pad_value=IGNORED, describes=describes, **sizes),
            "decoder_input_ids": gs.Spec((None,), "int32", pad_value=self._end, like="labels"),
        }

    def _longest(self, rows: Any) -> Iterator[int]:
        field = self._field
        ways = []  # whether a row is timed, as far as the chance of timestamps allows
        if field.timestamps < 1:
            ways.append(False)
        if field.timestamps > 0:
            ways.append(True)
        for example, turns in self._with_turns(rows):
            longest = max((self._target(example, turns, is_timed) for is_timed in ways), key=len)
            if field.prompt:
                room = self._room_for_prompt(longest)
                yield len(longest) - 1 + (room + 1 if room > 0 else 0)
            else:
                previous = example["previous_text"] if field.previous_text else None
                yield len(longest) - 1 + len(self._prompt(example, previous, longest))

    def _with_turns(self, rows: Any) -> Iterator[tuple[Any, Any]]:
        return zip(rows, rows.turns() if self._field.timestamps else [None] * len(rows), strict=True)

    def load(self, rows: gs.Rows) -> Mapping[str, Any]:
        field, inputs, labels = self._field, [], []
        for (example, turns), rng in zip(self._with_turns(rows), rows.generators("whisper"), strict=True):
            is_timed, has_prompt = rng.random(2) < (field.timestamps, field.previous_text)
            target = self._target(example, turns, is_timed)
            text = example["previous_text"] if has_prompt else None
            prompt = self._prompt(example, field.prompt(example, rng) if field.prompt else text, target)
            inputs.append(prompt + target[:-1])
            labels.append([IGNORED] * len(prompt) + target[1:])
        return {"labels": labels, "decoder_input_ids": inputs}

    def _target(self, example: Any, turns: Any, is_timed: bool) -> list[int]:
        """The ids from the start of the transcript to its end."""
        limit = self._field.max_length
        try:
            language, task = self._language_and_task(example)
            opening = [self._pretrained.id_of(token) for token in (language, f"<|{task}|>")] if language else []
            said = self._timed(example, turns) if is_timed else self._said(example)
            target = [self._start, *([*opening, *said] if said else [self._no_speech]), self._end]
            if len(target) - 1 > limit:
                raise ValueError(
                    f"its target has {len(target) - 1} tokens, and the limit is {limit}. Join or segment to fewer "
                    f"seconds, or drop such examples with filter(tokens=<this field>, where='tokens <= {limit}')"
                )
        except ValueError as error:
            raise gs.GrainspeechError(f"Whisper, example {example['id']!r}: {error}.") from None
        return target

    def _room_for_prompt(self, target: list[int]) -> int:
        limit = self._field.max_length
        return min(limit // 2 - 1, limit - len(target), self._field.prompt_length or limit)

    def _prompt(self, example: Any, text: Any, target: list[int]) -> list[int]:
        """The ids that come before the target: as much of the end of a text as fits."""
        try:
            if not isinstance(text, str | None):
                raise ValueError(f"its prompt must be text or None, and is {text!r}")
            room = self._room_for_prompt(target)
            if not text or not text.strip() or room <= 0:
                return []
            return [self._previous, *self._encode(f" {text.strip()}")[-room:]]
        except ValueError as error:
            raise gs.GrainspeechError(f"Whisper, example {example['id']!r}: {error}.") from None

    def _language_and_task(self, example: Any) -> tuple[str | None, str | None]:
        """The language's token and the task's name, or neither for a model that only transcribes English."""
        given = self._field.language, self._field.task
        language, task = (example[option] if option in self._columns else option for option in given)
        if task not in _TASKS:
            raise ValueError(f"the task {task!r} is no column, and none of {list(_TASKS)}")
        name = str(language).strip("<|>").lower()
        code = self._codes.get(name) or re.split("[-_]", name)[0]
        code = _LANGUAGES.get(code, code)
        if self._end == _ENGLISH_ONLY_END:
            if _TASKS[task] != "transcribe" or (language is not None and code != "en"):
                raise ValueError(f"this model only transcribes English, and is given {language!r} and {task!r}")
            return None, None
        if code not in self._codes.values() or self._pretrained.fast.token_to_id(f"<|{code}|>") is None:
            raise ValueError(f"the language {language!r} is no column, and no language of this model")
        return f"<|{code}|>", _TASKS[task]

    def openings(self, indices: Any, decoder_input_ids: list[list[int]]) -> list[Opening]:
        """What to generate some rows of a batch under. A row of no speech has no language in its ids."""
        columns = {name: self._corpus.column(name, indices) for name in self._columns}
        openings = []
        for row, ids in enumerate(decoder_input_ids):
            language, task = self._language_and_task({name: values[row] for name, values in columns.items()})
            is_timed = self._field.timestamps == 1 if self._no_speech in ids else self._untimed not in ids
            openings.append(Opening(language, task, tuple(ids[: ids.index(self._start)]), is_timed))
        return openings

    def _said(self, example: Any) -> list[int]:
        if (text := example["text"]) is None:
            raise ValueError('it has no text. Use filter(where="text is not None"), or "" for no speech')
        if not text.strip():
            return []
        return [self._untimed, *self._encode(f" {text.strip()}" if self._field.leading_space else text)]

    def _timed(self, example: Any, turns: Any) -> list[int]:
        ids, zero = [], self._untimed + 1
        for start, text, end in timed_segments(turns, example["duration"], gs.Rows.join_texts):
            if max(start, end or 0) > TICKS:
                raise ValueError("it has speech after 30 s. Use segments(30) or filter(max_duration=30)")
            ids += [zero + start] if end is None else [zero + start, *self._encode(f" {text}"), zero + end]
        return ids

    def _encode(self, text: str) -> list[int]:
        encoded = self._pretrained.encode(text)
        if encoded.ids and max(encoded.ids) >= self._end:
            raise ValueError(f"its text holds the special token {encoded.tokens[int(np.argmax(encoded.ids))]}")
        return encoded.ids

    def decode(self, ids: Any) -> str:
        """With its special tokens and times. Negative ids are passed over."""
        return self._pretrained.fast.decode([int(number) for number in ids if number >= 0], skip_special_tokens=False)


def _first_numbers(measures: Callable[[Any], Any], indices: Any) -> Any:
    return measures(indices)[:, 0]
