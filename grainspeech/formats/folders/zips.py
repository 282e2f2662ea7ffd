"""A zip, read as the folder that it would unpack to: by its `metadata` files if it has any."""

import dataclasses
import posixpath
from collections.abc import Callable, Iterator
from pathlib import Path

from grainspeech.base.errors import BadEntryError, GrainspeechError
from grainspeech.formats.entries.entry import Entry, Item, ReadOptions, Rejected
from grainspeech.formats.entries.paths import METADATA_NAMES
from grainspeech.formats.entries.splits import splits_of
from grainspeech.formats.folders.audio_folder import read_tree
from grainspeech.formats.folders.trees import Zip, open_zip
from grainspeech.formats.folders.unread import count_unread

ReadManifest = Callable[[Path, ReadOptions], Iterator[Item]]


def read_zip(paths: list[Path], options: ReadOptions, read_manifest: ReadManifest) -> Iterator[Item]:
    for path in paths:
        with open_zip(path) as tree:
            manifests = [name for name in tree.names if posixpath.basename(name).lower() in METADATA_NAMES]
            if not manifests:
                yield from read_tree(tree, options)
                continue
            used = set[str]()
            splits = splits_of(list(map(Path, manifests)), Path())
            for name in manifests:
                for item in _read_member(tree, name, options, read_manifest):
                    if isinstance(item, Entry):
                        used.update(source.detail for source in item.all_sources())
                        if splits:
                            item.set_split(splits[Path(name)])
                    yield item
            left = (name for name in tree.names if name not in manifests and tree.source(name).detail not in used)
            yield from count_unread(tree, left)


def _read_member(tree: Zip, manifest: str, options: ReadOptions, read_manifest: ReadManifest) -> Iterator[Item]:
    folder = posixpath.dirname(manifest)
    members = {posixpath.relpath(f"/{name}", f"/{folder}"): tree.source(name) for name in tree.names}
    try:
        with tree.on_disk(manifest) as copy:
            for item in read_manifest(copy, dataclasses.replace(options, zip_members=members)):
                if isinstance(item, Entry):
                    item.place = item.place.replace(str(copy), tree.place(manifest))
                elif isinstance(item, Rejected):
                    item = Rejected(item.place.replace(str(copy), tree.place(manifest)), item.cause)
                yield item
    except BadEntryError as error:
        raise GrainspeechError(f"{error}.") from None
