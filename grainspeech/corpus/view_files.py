"""A view as one file: a zip of JSON, `.npy` arrays and Arrow tables. Nothing in it is pickled or run."""

import io
import json
import os
import warnings
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from grainspeech.base import frozen
from grainspeech.base.errors import GrainspeechError
from grainspeech.corpus.views.added_columns import WithColumn
from grainspeech.corpus.views.annotated import AnnotatedView
from grainspeech.corpus.views.concatenation import Concatenation
from grainspeech.corpus.views.crops import CropView
from grainspeech.corpus.views.derived import Derived
from grainspeech.corpus.views.joins import JoinView
from grainspeech.corpus.views.layers import LayerView
from grainspeech.corpus.views.pairs import PairView
from grainspeech.corpus.views.partners import PartnerView
from grainspeech.corpus.views.segments import SegmentView
from grainspeech.corpus.views.selection import Picked, Selection
from grainspeech.corpus.views.speeds import SpeedView
from grainspeech.corpus.views.view import Everything, Stage, View
from grainspeech.corpus.views.windows import WindowView
from grainspeech.store.column_tables import MemoryTable
from grainspeech.store.files import replacing
from grainspeech.store.layout import METADATA_FILE
from grainspeech.store.store import Store
from grainspeech.store.stores import Stores

VERSION = 1
_CONTENTS = "view.json"
_STORED_VIEWS: list[type[Derived]] = [
    *(Selection, Picked, WithColumn, CropView, SpeedView, JoinView),
    *(SegmentView, WindowView, AnnotatedView, PartnerView, PairView, LayerView),
]
_KINDS = {view.stored_kind: view for view in _STORED_VIEWS}


class _ViewWriter:
    """Describes views as JSON, and puts their arrays and tables into the archive.

    Each view is listed once, after those that it is made from, which it names by their places.
    """

    def __init__(self, archive: zipfile.ZipFile, home: Path) -> None:
        self._archive = archive
        self._home = home
        self._places = dict[int, int]()
        self.views: list[dict[str, Any]] = []

    def root(self, described: Any) -> Any:
        if isinstance(described, View):
            return self._place(described)
        return {"mix": list(map(self.root, described["mix"])), "options": described["options"]}

    def _place(self, view: View) -> int:
        if id(view) not in self._places:
            self.views.append(self._describe(view) | {"fingerprint": view.fingerprint})
            self._places[id(view)] = len(self.views) - 1
        return self._places[id(view)]

    def _describe(self, view: View) -> dict[str, Any]:
        if isinstance(view, Concatenation):
            return {"parts": list(map(self._place, view.parts)), "stages": view.stages}
        if isinstance(view, Derived) and view.stored_kind:
            named = zip(frozen.VIEW_ARGUMENTS[view.stored_kind], view.arguments, strict=True)
            arguments = {name: self._value(value) for name, value in named}
            return {"kind": view.stored_kind, "parent": self._place(view.parent), "arguments": arguments}
        folders = [
            {"path": str(part.folder), "fingerprint": part.metadata.fingerprint}
            | ({"relative": os.path.relpath(part.folder, self._home)} if isinstance(part.folder, Path) else {})
            for part in view.stores.parts
        ]
        return {"folders": folders}

    def _value(self, value: Any) -> Any:
        if isinstance(value, View):
            return {"view": self._place(value)}
        if not isinstance(value, np.ndarray | MemoryTable):
            return value
        name = f"{len(self._archive.namelist())}.{'npy' if isinstance(value, np.ndarray) else 'arrow'}"
        with self._archive.open(name, "w", force_zip64=True) as file:
            if isinstance(value, np.ndarray):
                np.save(file, value, allow_pickle=False)
            else:
                with pa.ipc.new_stream(file, value.arrow.schema) as stream:
                    stream.write_table(value.arrow)
        return {"file": name}


def write_view(described: Any, path: Path) -> None:
    """Writes a view file.

    `described` is a view, or for a Mix its corpora's descriptions and its options.
    """
    try:
        with replacing(path) as temporary, zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED) as archive:
            writer = _ViewWriter(archive, path.absolute().parent)
            contents = {"format": "grainspeech view", "version": VERSION, "release": frozen.RELEASE}
            contents["root"] = writer.root(described)
            archive.writestr(_CONTENTS, json.dumps(contents | {"views": writer.views}, indent=1))
    except OSError as error:
        raise GrainspeechError(f"{path} cannot be written: {error.strerror}.") from None


def _as_saved(store: Store, fingerprint: str) -> Store | None:
    """The corpus as it was when it had this fingerprint, before any later appends. None if it never had it."""
    for examples, version in store.versions().items():
        if version == fingerprint:
            return store if examples == len(store) else Store(store.folder, examples)
    return None


class _ViewReader:
    """Builds views again from their descriptions, and checks that each gives the examples that it gave."""

    def __init__(self, archive: zipfile.ZipFile, path: Path, folders: Sequence[str | Path], release: str) -> None:
        self._archive, self._path, self._release = archive, path, release
        self._given = list(map(Store, folders))
        self.views: list[View] = []

    def add(self, described: Mapping[str, Any]) -> None:
        view: View
        if "folders" in described:
            view = Everything(Stores(list(map(self._store, described["folders"]))))
        elif "parts" in described:
            stages = tuple(Stage(*stage) for stage in described["stages"])
            view = Concatenation([self.views[place] for place in described["parts"]], stages)
        else:
            stored = described["arguments"]
            arguments = [
                self._value(stored[name]) for name in frozen.VIEW_ARGUMENTS[described["kind"]] if name in stored
            ]
            view = _KINDS[described["kind"]](self.views[described["parent"]], *arguments)
        if view.fingerprint != described["fingerprint"] and not self._is_corrected(view):
            raise GrainspeechError(
                f"{self._path} would give other examples than when it was saved, because a column that its "
                f"{described.get('kind')} goes by has been changed in {view}."
            )
        self.views.append(view)

    def _is_corrected(self, view: View) -> bool:
        """Whether a correction since the file's release explains why a view has changed. If so, it warns."""
        for correction in view.corrections:
            if "selection" in correction.parts and frozen.is_before(self._release, correction.release):
                warnings.warn(
                    f"{self._path} gives other batches than when it was saved: {correction.change}.", stacklevel=1
                )
                return True
        return False

    def _store(self, folder: Mapping[str, str]) -> Store:
        for given in self._given:
            if found := _as_saved(given, folder["fingerprint"]):
                return found
        beside = self._path.parent / folder.get("relative", "")
        try:
            store = Store(beside if "relative" in folder and (beside / METADATA_FILE).exists() else folder["path"])
        except GrainspeechError as error:
            raise GrainspeechError(f"{self._path}: {error} If the corpus has moved, name it in folders=.") from None
        found = _as_saved(store, folder["fingerprint"])
        if found is None:
            raise GrainspeechError(
                f"{self._path} is a view of another corpus than the one now in {store.folder}. Name it in folders=."
            )
        return found

    def _value(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if "view" in value:
            return self.views[value["view"]]
        data = self._archive.read(value["file"])
        if value["file"].endswith(".npy"):
            return np.load(io.BytesIO(data), allow_pickle=False)
        table = pa.ipc.open_stream(data).read_all()
        table.validate(full=True)
        return MemoryTable(table, str(self._path))


def read_view(path: Path, folders: Sequence[str | Path]) -> tuple[Any, list[View]]:
    """The root as it was described, with places in the list for its views."""
    try:
        with zipfile.ZipFile(path) as archive:
            contents = json.loads(archive.read(_CONTENTS))
            if contents["version"] != VERSION:
                raise GrainspeechError(
                    f"{path} has version {contents['version']}, and this grainspeech reads {VERSION}. Upgrade it."
                )
            reader = _ViewReader(archive, path, folders, contents.get("release", frozen.LAST_UNRECORDED_RELEASE))
            for described in contents["views"]:
                reader.add(described)
            return contents["root"], reader.views
    except OSError as error:
        raise GrainspeechError(f"{path} cannot be read: {error.strerror or error}.") from None
    except (zipfile.BadZipFile, zlib.error, LookupError, ValueError, TypeError) as error:
        raise GrainspeechError(f"{path} is damaged, or is not what Corpus.save writes: {error!r}") from None
