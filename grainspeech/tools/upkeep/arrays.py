"""`add_arrays`: stores arrays that were made elsewhere, such as codec tokens or cluster ids."""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.errors import BadEntryError, GrainspeechError, brief
from grainspeech.base.options import Name, Positive, checked
from grainspeech.conversion.arrays import merge_frame_shapes, storable
from grainspeech.conversion.workspace import Workspace
from grainspeech.corpus.columns.lookup import ExampleFinder
from grainspeech.corpus.corpus import Corpus
from grainspeech.corpus.views.view import Everything
from grainspeech.store.folders import require_local
from grainspeech.store.store import Store
from grainspeech.store.stores import Stores
from grainspeech.tools.upkeep.folders import store_of
from grainspeech.tools.upkeep.new_streams import ShardFolder, check_name, publish_stream

_SHARD_BYTES = 1 << 30


@checked
def add_arrays(
    corpus: Corpus | str | Path,
    name: Name,
    arrays: Any,
    *,
    frame_rate: Positive | None = None,
    overwrite: bool = False,
) -> int:
    """Stores an array for each of some examples, for `Array(name)`, and returns how many they were.

    No audio is rewritten, and integers stay integers. If it fails or is killed, the corpus is as it was. Open the
    corpus again to see the array.

    Args:
      arrays: A mapping from ids to arrays, frames first, or an iterable of such pairs, of which one at a time is held.
      frame_rate: Frames a second. Without it the array cannot follow crops, windows, joins or speeds.
      overwrite: Replace all of an array of that name. Otherwise examples that lack it can be given one.

    >>> clusters = {example["id"]: np.zeros(round(example["duration"] * 50), np.int16) for example in corpus}
    >>> gs.add_arrays("corpora/train", "km", clusters, frame_rate=50)
    40
    """
    workspace = Workspace(require_local(store_of(corpus, "add_arrays").folder, "add_arrays"))
    with workspace.claim_to_edit():
        store = Store(workspace.output)
        check_name(store, name, overwrite)
        kept = store.streams.get(name) if not overwrite else None
        is_taken = kept.spans[:]["encoding"] > 0 if kept else np.zeros(len(store), bool)
        finder = ExampleFinder(Everything(Stores([store])))
        shape = kept.info.frame_shape if kept else None
        shards: list[ShardFolder] = []
        for number, pair in enumerate(arrays.items() if isinstance(arrays, Mapping) else _iterable(arrays)):
            try:
                row, values = _checked(pair, finder)
                if is_taken[row]:
                    raise BadEntryError(
                        f"{pair[0]!r} is given twice, or already has one, which overwrite=True replaces"
                    )
                shape = merge_frame_shapes(
                    name, list(values.shape[1:]) if shape is None else shape, list(values.shape[1:])
                )
                if -1 in shape:
                    raise BadEntryError(
                        f"the frames of {pair[0]!r} have shape {values.shape[1:]}, unlike the others. Put frames first"
                    )
            except BadEntryError as error:
                raise GrainspeechError(f"add_arrays, item {number}: {error}. Nothing was changed.") from None
            if not shards or shards[-1].bytes > _SHARD_BYTES:
                if shards:
                    shards[-1].close()
                shards.append(ShardFolder(Path(tempfile.mkdtemp(prefix="partial-", dir=workspace.tasks))))
            shards[-1].add(row, [values], frame_rate or 0.0)
            is_taken[row] = True
        if not shards:
            raise GrainspeechError("add_arrays: there are no arrays.")
        shards[-1].close()
        return publish_stream(store, name, [shard.folder for shard in shards], shape, overwrite)


def _iterable(arrays: Any) -> Iterable[Any]:
    if not isinstance(arrays, Iterable):
        raise GrainspeechError(
            f"add_arrays takes a mapping from ids to arrays, or such pairs, and got {brief(arrays)}."
        )
    return arrays


def _checked(pair: Any, finder: ExampleFinder) -> tuple[int, NDArray[Any]]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise BadEntryError(f"{brief(pair)} is not a pair of an id and an array")
    if (row := finder.by_id(str(pair[0]))) is None:
        raise BadEntryError(f"the corpus has no example {pair[0]!r}")
    try:
        values = storable(np.atleast_1d(np.asarray(pair[1])))
    except (TypeError, ValueError, RuntimeError) as error:
        raise BadEntryError(f"that of {pair[0]!r} is not an array of numbers ({error})") from None
    return row, values
