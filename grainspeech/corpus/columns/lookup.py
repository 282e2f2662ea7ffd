"""Finds the example that an id or a path in another file means."""

from grainspeech.base.errors import BadEntryError
from grainspeech.corpus.views.view import View
from grainspeech.formats.entries.column_meanings import SYNONYMS
from grainspeech.formats.entries.entry import name_from_path

_SEVERAL = -1


def _positions(names: list[str]) -> dict[str, int]:
    positions: dict[str, int] = {}
    for index, name in enumerate(names):
        positions[name] = _SEVERAL if name in positions else index
    return positions


class ExampleFinder:
    """Finds examples by id or by path.

    Gives None for a name that matches nothing, and raises `BadEntryError` for one that matches several.
    """

    def __init__(self, view: View) -> None:
        def texts(column: str) -> list[str]:
            return [str(value) for indices in view.chunks() for value in view.column(column, indices).to_pylist()]

        self._paths = next((texts(name) for name in SYNONYMS["audio"] if name in view.columns), [])
        self._by_id = _positions(texts("id"))
        self._by_path = _positions(self._paths)

    def by_id(self, name: str) -> int | None:
        return _single(name, self._by_id.get(name))

    def by_path(self, written: str, start: float = 0.0) -> int | None:
        """The example with this path, as its manifest wrote it, or with the id that conversion makes from it."""
        index = self._by_path.get(written)
        if index is not None and index != _SEVERAL and not start:
            return index
        name = name_from_path(written, start)
        whole = name_from_path(written)
        for candidate in dict.fromkeys((name, name.rpartition("/")[2])):
            if (row := self.by_id(candidate)) is not None:
                stored_name = name_from_path(self._paths[row]) if self._paths else whole
                # The same stem in another folder is another recording.
                if f"/{stored_name}".endswith(f"/{whole}") or f"/{whole}".endswith(f"/{stored_name}"):
                    return _single(written, _SEVERAL if f"{candidate}#2" in self._by_id else row)
        return _single(written, index)

    def is_cut_up(self, written: str) -> bool:
        return self._by_path.get(written) == _SEVERAL


def _single(name: str, index: int | None) -> int | None:
    if index == _SEVERAL:
        raise BadEntryError(f"{name} matches several examples; name one by its id")
    return index
