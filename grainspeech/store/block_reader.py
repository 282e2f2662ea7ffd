"""Reads blocks by byte range, from disks and from buckets, and checks every one."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from grainspeech.audio.decode import decode
from grainspeech.audio.samples import to_float, to_int16
from grainspeech.errors import BadEntryError, DamageError, GrainspeechError
from grainspeech.remote.paths import RemotePath
from grainspeech.store.descriptors import KeptShards
from grainspeech.store.files import unreadable
from grainspeech.store.layout import RAW_TYPES, Encoding, Table
from grainspeech.store.native import NativeReader
from grainspeech.store.remote_blocks import fetch_blocks

_CALL_BYTES = 64 << 20  # of a batch at a time, so that one that is no longer wanted is soon given up
Checkpoint = Callable[[], None]


class DamagedSpanError(DamageError):
    """A block that an example needs cannot be read."""


class BlockReader:
    """Thread-safe. A piece's `shard` is a position in `paths`."""

    def __init__(self, paths: Sequence[Path | RemotePath]) -> None:
        self._paths = paths
        self._shards = KeptShards(paths)
        self.is_remote = any(isinstance(path, RemotePath) for path in paths)
        self._native = NativeReader(["" if isinstance(path, RemotePath) else str(path) for path in paths])

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockReader, (self._paths,)

    def payloads(self, blocks: Table, checkpoint: Checkpoint = lambda: None) -> Iterator[NDArray[np.uint8]]:
        """The bytes of each row of `blocks`. Those in buckets are all requested at once."""
        listed = list(
            zip(*(blocks[name].tolist() for name in ("shard", "record", "offset", "size", "checksum")), strict=True)
        )
        fetched = fetch_blocks(self._paths, listed, checkpoint) if self.is_remote else {}
        last = None
        for block in listed:
            if block != last:  # overlapping windows share a block
                checkpoint()
                payload, last = self._checked(fetched.get(block), *block), block
            yield payload

    def _checked(
        self, fetched: bytes | OSError | None, shard: int, record: int, offset: int, size: int, checksum: int
    ) -> NDArray[np.uint8]:
        try:
            if isinstance(fetched, OSError):
                raise fetched
            payload = np.empty(size, np.uint8) if fetched is None else np.frombuffer(fetched, np.uint8)
            if fetched is None:
                self._shards.open(shard).read_into(offset, payload.data)
        except OSError as error:
            missing = DamagedSpanError(f"{self._paths[shard]} cannot be read ({error.strerror})")
            raise unreadable(self._paths[shard], error, missing) from None
        if xxh3_64_intdigest(payload) != checksum:
            raise DamagedSpanError(f"record {record} of {self._paths[shard]} fails its checksum")
        return payload

    def parts(
        self, pieces: Table, encodings: Table, widths: Table, checkpoint: Checkpoint
    ) -> Iterator[tuple[int, int, NDArray[Any]]]:
        """Yields each piece's span, the frames of that span before it, and its own (frames, width) as stored."""
        places = zip(*(pieces[name].tolist() for name in ("span", "start", "count", "done")), strict=True)
        for (span, start, count, done), payload in zip(places, self.payloads(pieces, checkpoint), strict=True):
            if encodings[span] == Encoding.FILE:
                yield span, done, _decode_block(payload.data, start, count)
            else:
                yield (
                    span,
                    done,
                    payload.view(RAW_TYPES[encodings[span]]).reshape(-1, widths[span])[start : start + count],
                )

    def read_rows(
        self,
        pieces: Table,
        encodings: Table,
        leads: Table,
        target: NDArray[Any],
        is_audio: bool,
        fill: float,
        checkpoint: Checkpoint,
    ) -> None:
        """Fills `target`, (rows, frames, width): in each row, `lead` frames of `fill`, its pieces, and `fill` again.

        Audio is scaled to the target's type.
        """
        step = len(target) if self.is_remote else max(1, _CALL_BYTES // max(target[0].nbytes, 1))
        for first in range(0, len(target), step):
            checkpoint()
            own, rows = pieces, slice(first, first + step)
            if step < len(target):
                own = pieces[(first <= pieces["span"]) & (pieces["span"] < first + step)]
                own["span"] -= first
            if not self._native.read_rows(
                own, encodings[rows], leads[rows], target[rows], 2.0**-15 if is_audio else 1, fill
            ):
                convert = (to_int16 if target.dtype == np.int16 else to_float) if is_audio else np.asarray
                self._read_in_python(own, encodings[rows], leads[rows], target[rows], convert, fill, checkpoint)

    def _read_in_python(
        self,
        pieces: Table,
        encodings: Table,
        leads: Table,
        target: NDArray[Any],
        convert: Any,
        fill: float,
        checkpoint: Checkpoint,
    ) -> None:
        flat, filled = target.reshape(-1, target.shape[2]), 0
        for row, done, frames in self.parts(pieces, encodings, np.full(len(target), target.shape[2]), checkpoint):
            place = row * target.shape[1] + leads[row] + done
            flat[filled:place], filled = fill, place + len(frames)
            flat[place:filled] = convert(frames)
        flat[filled:] = fill


def _decode_block(payload: memoryview, start: int, count: int) -> NDArray[Any]:
    """The block has passed its checksum, so a failure here is not damage."""
    try:
        signal = decode(payload, start, count)
        if len(signal) != count:
            raise BadEntryError(f"it gives {count - len(signal)} samples too few")
    except (BadEntryError, OSError) as error:
        raise GrainspeechError(
            f"Stored audio is intact, but does not decode here: {error}. Use the soundfile and av that converted it."
        ) from None
    return signal if signal.dtype == np.int16 else np.clip(signal, -1, 1, out=signal)  # lossy codecs overshoot
