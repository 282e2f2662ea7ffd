"""A view with a layer: the columns and arrays that `annotate` stored for just these examples."""

import functools

import numpy as np
import pyarrow as pa
import xxhash

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.fingerprints import hash_texts
from grainspeech.clock.pieces import Pieces
from grainspeech.corpus.views.derived import OneToOne
from grainspeech.corpus.views.example_map import Draw, index_chunks
from grainspeech.corpus.views.view import SECOND, Everything, View
from grainspeech.store.column_tables import ColumnTable, Indices, MemoryTable, python_values
from grainspeech.store.folders import Location
from grainspeech.store.index import RESERVED_COLUMNS
from grainspeech.store.layers import LAYER_FILE, LayeredStore, LayerJob, LayerPart, LayerStream, read_parts
from grainspeech.store.overlays import RowPlaces
from grainspeech.store.store import Store
from grainspeech.store.stores import Stores


def is_made_for(job: LayerJob, view: View) -> bool:
    """Whether this very view was given to `annotate`, which takes no pass over the examples to tell."""
    return (job.corpus, job.view) == (view.stores.fingerprint, view.fingerprint)


def hash_examples(view: View, first: int, stop: int) -> str:
    """A hash of the stored audio that these examples show. Appending to a corpus does not change it."""
    sides = [view, view.partner_view(SECOND)] if SECOND in view.partners else [view]
    digest = xxhash.xxh3_64()
    for side in sides:
        for indices in index_chunks(stop - first):
            clock = side.clock(first + indices, None)
            deliveries, rows = side.stores.origins(clock.rows)
            speeds = clock.each_speed.view(np.int64)
            pieces = [indices[clock.owners], deliveries, rows, clock.starts, clock.sizes, clock.offsets, speeds]
            digest.update(np.stack(pieces, axis=1, dtype=np.int64))
    return digest.hexdigest()


def matching_parts(view: View, layer: Location) -> list[LayerPart]:
    """The finished parts of a layer, which describe the view's first examples or all. Any other layer is refused."""
    parts = read_parts(layer, len(view))
    if not parts or is_made_for(parts[-1].info.job, view):
        return parts
    jobs = [part.info.job for part in parts]
    if jobs[-1].stop > len(view) or any(hash_examples(view, job.first, job.stop) != job.examples for job in jobs):
        raise GrainspeechError(
            f"The layer {layer} was made for other examples: {jobs[-1].stop:,} of them, and not these {len(view):,} "
            f"({view.history()}). Open it on the view that was given to annotate, and filter, sort or cut afterwards."
        )
    return parts


def with_layer(view: View, layer: Location) -> "LayerView":
    view.require_same_in_every_epoch("with_layer")
    parts = matching_parts(view, layer)
    if not parts:
        raise GrainspeechError(
            f"{layer} is not a finished layer: it has no {LAYER_FILE}. gs.annotate makes one, and the same call "
            "continues a job that was interrupted."
        )
    if (done := parts[-1].info.job.stop) < len(view):
        raise GrainspeechError(
            f"The layer {layer} has only the first {done:,} of these {len(view):,} examples. Call gs.annotate again, "
            "which does just the new ones."
        )
    return LayerView(view, Everything(Stores([Store(part.folder) for part in parts])))


def stored_places(view: View) -> list[RowPlaces] | None:
    """For each folder, which example each of its rows is. None unless the examples are distinct, whole stored rows."""
    if view.time.is_edited or SECOND in view.partners:
        return None
    source = view
    while isinstance(source, OneToOne):
        source = source.parent
    if isinstance(source, Everything):
        return view.stores.places_of(None)
    rows = view.each(view.rows)
    return view.stores.places_of(rows) if len(np.unique(rows)) == len(rows) else None


def refuse_name(view: View, name: str, is_array: bool) -> None:
    """A layer's column may replace a column of the view, and its array an array. Raises for any other clash."""
    stores = view.stores
    other_kind = (*view.columns, *stores.recordings) if is_array else stores.arrays
    if name in (*RESERVED_COLUMNS, *view.partners, *view.extra_keys, *other_kind):
        raise GrainspeechError(
            f"{'An array' if is_array else 'A column'} of a layer cannot be called {name!r}, since the examples of "
            f"{view} have something else of that name. Return it under another."
        )


def _with_gaps_filled(layer: Stores, view: View) -> Stores:
    """A column that follows new supervisions is only in the parts where it changed. The others keep the view's."""
    for name in layer.columns:
        is_lacking = np.array([name not in part.fields for part in layer.parts])
        if is_lacking.any() and name in view.columns:
            indices = np.arange(len(view))
            is_kept = is_lacking[layer.folder_numbers(indices)].tolist()
            choices = zip(is_kept, python_values(view, name, indices), python_values(layer, name, indices), strict=True)
            table = MemoryTable.of({name: [old if kept else new for kept, old, new in choices]}, str(layer))
            layer = layer.overlaid(table, [name], layer.places_of(None))
    return layer


class LayerView(OneToOne):
    """The parent's examples, with the columns and arrays of a layer that has a row for each.

    Where the examples are distinct stored rows, `stores` has those too, so that they can follow time edits.
    """

    stored_kind = "layer"

    def __init__(self, parent: View, layer: View) -> None:
        self._layer = _with_gaps_filled(layer.stores, parent)
        fields = {name: field for name, field in self._layer.columns.items() if name not in RESERVED_COLUMNS}
        for name in (*fields, *self._layer.arrays):
            refuse_name(parent, name, is_array=name not in fields)
        self.made_columns = {name: field.type for name, field in fields.items()}
        super().__init__(parent, layer)
        self.columns |= fields
        places = stored_places(parent)
        if places is None and self._layer.arrays:
            raise GrainspeechError(f"The layer {layer} has arrays, so it needs distinct, whole stored examples.")
        if places is None:
            self.unstored_columns |= set(fields)
            return
        self.unstored_columns -= set(fields)
        folders = list(map(self._with_arrays, parent.stores.parts, places))
        self.stores = Stores(folders, parent.stores.overlays).overlaid(self._layer, list(fields), places)

    def _with_arrays(self, folder: Store, rows: RowPlaces) -> Store:
        return LayeredStore(folder, {name: LayerStream(self._layer.parts, name, rows) for name in self._layer.arrays})

    @functools.cached_property
    def fingerprint(self) -> str:
        layer = self._layer
        contents = [*map(layer.column_checksum, self.made_columns), *map(layer.array_checksum, layer.arrays)]
        return hash_texts(self.parent.fingerprint, "layer", *self.made_columns, *layer.arrays, *contents)

    def clock(self, indices: Indices, draw: Draw | None) -> Pieces:
        return self.parent.clock(indices, draw)._replace(stores=self.stores)

    def seconds(self) -> float:
        return self.parent.seconds()

    def table(self, name: str) -> ColumnTable:
        table = self._layer if name in self.made_columns else self.parent.table(name)
        return self.stores if table is self.parent.stores else table

    def make_column(self, name: str, indices: Indices) -> pa.Array:
        return self._layer.column(name, indices)

    def column_checksum(self, name: str) -> str:
        return (self._layer if name in self.made_columns else self.parent).column_checksum(name)

    def text_tables(self, name: str) -> list[tuple[ColumnTable, str]]:
        return [(self._layer, name)] if name in self.made_columns else self.parent.text_tables(name)
