"""From an example to the text of its conversation, with the stretches that the assistant says."""

import datetime
import json
import re
import string
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from grainspeech.targets.common import Pretrained

Part = dict[str, str]  # as in transformers: {"type": "text", "text": ...} or {"type": "audio", "audio": an array}


class Rendered(NamedTuple):
    text: str  # with one placeholder for each recording
    recordings: list[str]  # in that order
    answers: list[tuple[int, int]]  # the first and end character of each turn that was asked for


def names_in(messages: Sequence[Mapping[str, str]]) -> list[str]:
    parsed = (part for message in messages for part in string.Formatter().parse(message["content"]))
    return [name for _, name, _, _ in parsed if name is not None]


def recordings_in(messages: Sequence[Mapping[str, Any]]) -> set[str]:
    """The names of the recordings in messages as a column has them."""
    listed = (message.get("content") for message in messages if isinstance(message, Mapping))
    parts = (part for content in listed if isinstance(content, list) for part in content if isinstance(part, Mapping))
    return {part.get("audio") or "audio" for part in parts if part.get("type") == "audio"}


def _with_fixed_date(template: Any, date: datetime.date) -> Any:
    """Writes the date in place of each call of `strftime_now`. transformers lets no other function be passed in."""
    if "strftime_now" not in template:
        return template
    call = r"""strftime_now\(\s*(["'])(.*?)\1\s*\)"""
    template = re.sub(call, lambda found: json.dumps(date.strftime(found[2]), ensure_ascii=False), template)
    if re.search(r"strftime_now\s*\(", template):
        warnings.warn("Chat: the template writes today's date in a way that cannot be fixed. Edit it.", stacklevel=1)
    return template


class Conversations:
    """Its errors are `ValueError`s, which the field names the example in."""

    def __init__(
        self, pretrained: Pretrained, placeholder: str, recordings: Collection[str], date: datetime.date
    ) -> None:
        self._tokenizer = pretrained.tokenizer
        self._template = _with_fixed_date(pretrained.chat_template, date)
        self._placeholder, self._recordings = placeholder, recordings
        added = pretrained.fast.get_added_tokens_decoder().values()
        self._special = {placeholder, *(token.content for token in added if token.special)}

    def _text(self, value: Any, place: str, spec: str = "") -> Part:
        if value is None:
            raise ValueError(f"{place} has no value")
        if found := next((token for token in self._special if token in str(value)), None):
            raise ValueError(f"{place} holds the special token {found}, which would change the conversation")
        return {"type": "text", "text": format(value, spec)}

    def filled_in(self, content: str, example: Any) -> list[Part]:
        parts: list[Part] = []
        for literal, name, spec, _ in string.Formatter().parse(content):
            parts.append({"type": "text", "text": literal})
            if name in self._recordings:
                parts.append({"type": "audio", "audio": str(name)})
            elif name is not None:
                parts.append(self._text(example[name], f"the column {name!r}", spec or ""))
                if named := self._named_in(parts[-1]["text"]):
                    warnings.warn(
                        f"Chat: the column {name!r} holds {{{named}}}, which stays literal text, since a column's "
                        f"value is not filled in. Put {{{named}}} in the message itself.",
                        stacklevel=1,
                    )
        return parts

    def _named_in(self, text: str) -> str | None:
        """A recording whose name stands in braces in the text."""
        return next((name for name in self._recordings if f"{{{name}}}" in text), None)

    def stored(self, content: Any) -> list[Part]:
        """A message's content as a column has it."""
        parts = []
        for part in content if isinstance(content, list) else [{"type": "text", "text": content}]:
            if part["type"] == "text":
                if named := self._named_in(str(part["text"])):
                    raise ValueError(f"a stored message is not filled in; make {{{named}}} a part of type 'audio'")
                parts.append(self._text(part["text"], "a message"))
            elif part["type"] == "audio" and (name := part.get("audio") or "audio") in self._recordings:
                parts.append({"type": "audio", "audio": name})
            else:
                raise ValueError(f"a message has the part {part}; expected text, or audio of {list(self._recordings)}")
        return parts

    def render(self, turns: list[tuple[str, list[Part]]], answering: list[int], is_prompt: bool) -> Rendered:
        """Applies the chat template. `answering` are the turns to find. A prompt ends with the assistant's header."""
        recordings = [part["audio"] for _, parts in turns for part in parts if part["type"] == "audio"]
        if len(set(recordings)) < len(recordings):
            raise ValueError(f"its conversation has a recording twice: {recordings}")
        messages = [{"role": role, "content": self._content(parts)} for role, parts in turns]
        text = self._apply(messages, add_generation_prompt=is_prompt)
        answers = []
        if text.count(self._placeholder) != len(recordings):
            raise ValueError(f"the chat template does not write {self._placeholder} once for each recording")
        for number in answering:
            before = self._apply(messages[:number], add_generation_prompt=True) if number else ""
            through = self._apply(messages[: number + 1]) if number + 1 < len(turns) else text
            if not (through.startswith(before) and text.startswith(through)):
                raise ValueError(
                    "the chat template rewrites earlier turns, so the assistant's cannot be found. Try loss='last'"
                )
            answers.append((len(before), len(through.rstrip())))
        return Rendered(text, recordings, answers)

    def _content(self, parts: list[Part]) -> Any:
        """A template that writes the placeholder itself is given the parts."""
        if self._placeholder in str(self._template) and any(part["type"] == "audio" for part in parts):
            return parts
        return "".join(part.get("text", self._placeholder) for part in parts)

    def _apply(self, messages: list[dict[str, Any]], **options: Any) -> str:
        return self._tokenizer.apply_chat_template(messages, chat_template=self._template, tokenize=False, **options)
