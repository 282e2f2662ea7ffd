"""`Examples`: what a field knows of the corpus, and of the other fields, before the first batch."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.fingerprints import hash_texts
from grainspeech.base.passes import chunks
from grainspeech.clock.turn_index import turns_cache_key
from grainspeech.corpus.corpus import Corpus, corpus_of, view_of
from grainspeech.corpus.views.view import Everything
from grainspeech.fields.measuring import AT_ONCE, Measures, measure_examples
from grainspeech.fields.signals.stored import StoredArray
from grainspeech.fields.specs import Spec
from grainspeech.store.cache.entries import cached
from grainspeech.store.cache.writer import Writer
from grainspeech.store.column_tables import field_of, read_texts
from grainspeech.store.encoded import row_chunks
from grainspeech.store.stores import Indices


class Siblings(Protocol):
    """The other fields of a loader."""

    bound: dict[str, Any]

    def known_specs(self) -> dict[str, Spec]: ...
    def maker_of(self, name: str) -> Any: ...


class Examples:
    """What `Field.bind` and `Field.specs` are given. It reads no audio.

    Attributes:
      corpus: The loader's view, for its columns.
      stored: Every example of the view's folders, whatever was filtered out.
      is_random: Whether its examples are crops, which change every epoch.
      partner_names: Those that `with_partner` gave, and `audio2` for pairs.
      specs: Those of the loader's other arrays, by batch key. Only `Field.specs` can use it.

    >>> class Vowels(gs.Field):
    ...     def specs(self, examples):
    ...         return {"vowels": gs.Spec((None,), "bool", like="text")}
    ...     def load(self, rows):
    ...         return {"vowels": [[letter in "aeiou" for letter in text] for text in rows.column("text")]}
    >>> gs.Loader(corpus, gs.Fixed(2), [gs.Tokens(), Vowels()], shuffle=False).batches[0]["vowels"].tolist()
    [[True, True], [False, False]]
    """

    def __init__(self, corpus: Corpus, siblings: Siblings | None = None) -> None:
        self.corpus = corpus
        self.view = view_of(corpus)
        self._siblings = siblings
        self.is_random = self.view.time.is_random
        self.arrays = dict[str, StoredArray]()
        self.partner_names = self.view.partners
        self.partners = dict[str, Examples]()

    def __len__(self) -> int:
        return len(self.view)

    @functools.cached_property
    def stored(self) -> Corpus:
        return corpus_of(Everything(self.view.stores))

    @property
    def specs(self) -> Mapping[str, Spec]:
        return self._siblings.known_specs() if self._siblings else {}

    def maker_of(self, name: str) -> Any:
        """What `loader.fields` has for the field that makes an array."""
        assert self._siblings
        return self._siblings.maker_of(name)

    def partner(self, name: str) -> "Examples":
        """The examples that a partner is drawn from."""
        if name not in self.partners:
            self.partners[name] = Examples(corpus_of(self.view.partner_view(name)), self._siblings)
        return self.partners[name]

    def chunks(self) -> Iterator[Indices]:
        """Every index, in arrays small enough to work on."""
        return self.view.chunks()

    def durations(self, indices: Indices) -> NDArray[np.float64]:
        """Each example's duration, in seconds."""
        return self.view.durations(indices)

    def describes_more(self, column: str) -> bool:
        """Whether a column is that of a longer stretch than an example shows, as under a crop."""
        return self.view.is_cut_from_longer(column)

    def lengths(self, name: str, indices: Indices) -> Indices:
        """The most that `<name>_lengths` can be for these examples, where another field makes that array."""
        spec = self.specs[name]
        if measure := spec.lengths or spec.placement.bounds:
            return np.minimum(measure(indices), spec.max_length[-1]).astype(np.int64)
        seconds = np.maximum.accumulate(self.view.order.seconds)
        return spec.max_length[np.searchsorted(seconds, self.view.planned_durations(indices) + 1e-12) - 1]

    def measured(self, key: str, measure: Callable[[Any], Iterable[int]]) -> NDArray[np.int32]:
        """A number for each example, kept on disk for this view under `key`, which must cover all else that it needs.

        `measure` is given some examples at a time, as in epoch 0. They can be iterated, and have `supervisions()`
        and `turns()`.
        """

        def make() -> Iterator[list[int]]:
            return (measure_examples(self.view, measure, indices) for indices in chunks(len(self), AT_ONCE))

        return self.cached(hash_texts(self.view.fingerprint, turns_cache_key(self.view.stores), key), np.int32, make)

    def measure_each(self, key: str, measure: Callable[[Any], Iterable[Any]], count: int = 1) -> Callable[[Any], Any]:
        """As `measured`, for a large corpus. It returns a function from indices to (examples, count) numbers.

        The examples are measured before the view's last filters, so a changed filter repeats nothing. `--fill-cache`
        shares the work out. So `measure` must keep no state, and go by the examples alone and not by their indices.
        If it raises a `GrainspeechError` for an example, that is raised when the example's numbers are asked for.
        """
        return Measures(self.view, hash_texts(key, str(count)), measure, count)

    def stored_indices(self, indices: Indices) -> Indices:
        """Where in `stored` each example comes from; for a joined one, its first part."""
        return self.view.rows(indices)

    def folder_numbers(self) -> Indices:
        """Which folder each example of `stored` is in."""
        return self.view.stores.folder_numbers(np.arange(len(self.view.stores)))

    def array(self, name: str) -> StoredArray:
        """A stored array, after checking that every example has it, at one frame shape."""
        if name not in self.arrays:
            self.arrays[name] = StoredArray(self.view, name)
        return self.arrays[name]

    def checksum(self, name: str) -> str:
        """A hash of a column's or an array's values. That of a column which does not exist is constant."""
        stores = self.view.stores
        if name in stores.arrays:
            return stores.array_checksum(name)
        return self.view.column_checksum(name) if name in self.view.columns else stores.column_checksum(name)

    def cached(self, key: str, dtype: Any, make: Callable[[], Iterable[Any]]) -> NDArray[Any]:
        """The flat arrays that `make` yields, joined. They are kept on disk for these folders under `key`, which must
        cover all else that they depend on."""

        def write(writer: Writer) -> None:
            writer.add("values", np.zeros(0, dtype))
            for part in make():
                writer.add("values", np.asarray(part, dtype).ravel())

        whole_key = hash_texts(self.view.stores.fingerprint, key, str(np.dtype(dtype)))
        return cached("arrays of a field", whole_key, write).tables["values"][:]

    def source_texts(self, column: str) -> Iterator[str]:
        """Every text that a column is made from. All the splits of a corpus have the same, so it suits a vocabulary."""
        field_of(self.view, column)
        for table, name in self.view.text_tables(column):
            for rows in row_chunks(len(table)):
                yield from filter(None, read_texts(table, name, rows))

    def source_checksum(self, column: str) -> str:
        """A hash of `source_texts`."""
        field_of(self.view, column)
        return hash_texts(*(table.cache_key(name) for table, name in self.view.text_tables(column)))
