"""The `original` codec: a source file's own bytes, as one block."""

import io
from collections import Counter

from grainspeech.audio.decode import open_decoder
from grainspeech.base.errors import BadEntryError
from grainspeech.conversion.recipe import Recipe, Settings
from grainspeech.conversion.run_writer import Span, StoredFormat, is_too_loud
from grainspeech.conversion.segments import fit
from grainspeech.conversion.sources import Opener
from grainspeech.store.layout import Encoding
from grainspeech.store.shard_writer import ShardWriter

MAX_SEGMENTS = 1000
_MAX_BYTES = 64 << 20
_MAX_SHARED_SECONDS = 30  # a block is read whole, so a longer file is kept only for entries that want most of it


def store_original(
    recipes: list[Recipe], settings: Settings, opener: Opener, shard: ShardWriter, notes: Counter[str]
) -> list[Span] | None:
    """A span for each entry of one recording, or None if it has to be encoded anew."""
    source = recipes[0].sources[0]
    if len(recipes) > MAX_SEGMENTS or len(recipes[0].sources) > 1 or source.access in ("lhotse", "command"):
        return None
    if source.lead_seconds:
        return None
    try:
        with opener.open_bytes(source) as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            return None
        with open_decoder(io.BytesIO(data)) as decoder:
            if not StoredFormat(decoder, recipes[0].channels, settings).is_unchanged:
                return None
            too_loud = max(map(is_too_loud, decoder.pieces()), default=False)
        total, rate = decoder.position, decoder.rate
        file_notes = Counter(too_loud=int(too_loud), unfinished=int(decoder.is_unfinished))
        parts = [fit(recipe.segment, rate, total, file_notes) for recipe in recipes]
    except BadEntryError:
        return None  # the ordinary path says which entry is at fault
    is_long = total > _MAX_SHARED_SECONDS * rate
    if any(stop > total or (is_long and stop - start < total / 2) for start, stop in parts):
        return None
    notes += file_notes
    shard.write(data)
    return [
        (len(shard) - 1, start, stop - start, rate, total, decoder.channels, Encoding.FILE) for start, stop in parts
    ]
