"""`--from-path`: columns that a pattern takes from the path of each entry's audio."""

import os
import re
from collections.abc import Iterator

from grainspeech.base.errors import BadEntryError, GrainspeechError
from grainspeech.formats.entries.entry import Entry, Item, attempt

_TOKEN = re.compile(r"(\{[^\W\d]\w*\}|\*\*/|\*\*|\*)")
_WILDCARDS = {"**/": "(?:.+/)?", "**": ".+", "*": "[^/]*"}


class PathPattern:
    """A pattern such as `wav/{speaker}/*/*.wav`.

    `{name}` and `*` stand for a part of one name, and `**` for any folders. A name that is there twice must have the
    same value twice.
    """

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        names = set[str]()
        expression = ""
        for token in _TOKEN.split(pattern.removeprefix("./")):
            if token in _WILDCARDS:
                expression += _WILDCARDS[token]
            elif _TOKEN.fullmatch(token):
                name = token[1:-1]
                expression += f"(?P={name})" if name in names else f"(?P<{name}>[^/]+?)"
                names.add(name)
            elif "{" in token or "}" in token:
                raise GrainspeechError(f"--from-path {pattern}: braces go around a column's name, as in {{speaker}}.")
            else:
                expression += re.escape(token)
        if not names:
            raise GrainspeechError(f"--from-path {pattern} names no column. Write it as in 'wav/{{speaker}}/*.wav'.")
        self._expression = re.compile(expression, re.DOTALL)

    def values(self, written: str, whole: str) -> dict[str, str]:
        """Matches a path as the input has it, or failing that, the shortest end of the whole path that fits."""
        parts = whole.split("/")
        ends = ["/".join(parts[-count:]) for count in range(1, len(parts) + 1)]
        if "**" in self._pattern:  # it would reach into the folders above the corpus
            ends = []
        for path in (written, *ends):
            if match := self._expression.fullmatch(path):
                return match.groupdict()
        raise BadEntryError(f"its path {written} does not match --from-path {self._pattern}")


def with_path_columns(items: Iterator[Item], pattern: PathPattern) -> Iterator[Item]:
    for item in items:
        yield attempt(item.place, _add_columns, item, pattern) if isinstance(item, Entry) else item


def _add_columns(entry: Entry, pattern: PathPattern) -> Entry:
    source = entry.sources[0] if entry.sources else None
    if source is None or source.access not in ("file", "zip", "range", "packed"):
        raise BadEntryError("its audio is no file, so --from-path has no path to match")
    whole = source.detail or source.path  # a member of a zip or a tar has its name in `detail`
    written = entry.columns.get(entry.roles.get("audio", "path"))
    for name, value in pattern.values(written if isinstance(written, str) else whole, os.path.normpath(whole)).items():
        if name == "id":
            entry.id = value
            continue
        if entry.columns.get(name) not in (None, value):
            entry.columns[f"source_{name}"] = entry.columns[name]
        entry.columns[name] = value
    return entry
