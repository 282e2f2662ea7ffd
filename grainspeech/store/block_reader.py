"""Reads blocks by byte range, from disks and from buckets, and checks every one."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from grainspeech.audio.decode import decode
from grainspeech.audio.fastflac import decode_fastflac
from grainspeech.audio.samples import to_float, to_int16
from grainspeech.base.errors import BadEntryError, DamageError, GrainspeechError
from grainspeech.store.descriptors import KeptShards
from grainspeech.store.fetching import fetch_blocks
from grainspeech.store.files import unreadable
from grainspeech.store.layout import RAW_TYPES, Encoding, Table
from grainspeech.store.native_reader import NativeReader
from grainspeech.store.remote_blocks import FetchedBlocks
from grainspeech.store.shards import ShardPaths

_CALL_BYTES = 64 << 20  # of a batch at a time, so that one that is no longer wanted is soon given up
CancelCheck = Callable[[], None]  # raises if the batch is no longer wanted


def never_cancelled() -> None:
    pass


class DamagedSpanError(DamageError):
    """A block that an example needs cannot be read."""


class BlockReader:
    """Reads the blocks of some shards. Thread-safe. An extent's `shard` is a position in `paths`."""

    def __init__(self, paths: ShardPaths) -> None:
        self._paths, self.blocks_read = paths, {"native": 0, "python": 0}  # roughly, as threads may race
        self._shards = KeptShards(paths)
        self.is_remote = paths.is_remote
        self._native = NativeReader(paths)

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockReader, (self._paths,)

    def payloads(
        self, blocks: Table, raise_if_cancelled: CancelCheck = never_cancelled, fetched: FetchedBlocks | None = None
    ) -> Iterator[NDArray[np.uint8]]:
        """The bytes of each row of `blocks`. Those in buckets are all requested at once, unless already `fetched`."""
        listed = zip(
            *(blocks[name].tolist() for name in ("shard", "record", "offset", "size", "checksum")), strict=True
        )
        if self.is_remote and fetched is None:
            fetched = fetch_blocks(self._paths, blocks, raise_if_cancelled)
        last = None
        for position, block in enumerate(listed):
            if block != last:  # overlapping windows share a block
                raise_if_cancelled()
                payload = self._checked(fetched.payload(position) if fetched else None, *block)
                last = block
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
        self,
        extents: Table,
        encodings: Table,
        widths: Table,
        raise_if_cancelled: CancelCheck,
        fetched: FetchedBlocks | None = None,
    ) -> Iterator[tuple[int, int, NDArray[Any]]]:
        """Yields each extent's span, the frames of that span before it, and its own (frames, width) as stored."""
        places = zip(*(extents[name].tolist() for name in ("span", "start", "count", "done")), strict=True)
        for (span, start, count, done), payload in zip(
            places, self.payloads(extents, raise_if_cancelled, fetched), strict=True
        ):
            if encodings[span] == Encoding.FILE:
                yield span, done, _decode_block(payload.data, start, count, int(widths[span]))
            else:
                yield (
                    span,
                    done,
                    payload.view(RAW_TYPES[encodings[span]]).reshape(-1, widths[span])[start : start + count],
                )

    def read_rows(
        self,
        extents: Table,
        encodings: Table,
        target: NDArray[Any],
        is_audio: bool,
        fill: float,
        raise_if_cancelled: CancelCheck,
        is_read_next: bool,
    ) -> None:
        """Fills `target`, (rows, frames, width): each extent in its row, and `fill` around them.

        Audio is scaled to the target's type. `is_read_next` keeps it in the CPU's cache.
        """
        step = len(target) if self.is_remote else max(1, _CALL_BYTES // max(target[0].nbytes, 1))
        for first in range(0, len(target), step):
            raise_if_cancelled()
            in_rows = extents
            rows = slice(first, first + step)
            if step < len(target):
                in_rows = extents[(first <= extents["span"]) & (extents["span"] < first + step)]
                in_rows["span"] -= first
            fetched = fetch_blocks(self._paths, in_rows, raise_if_cancelled) if self.is_remote else None
            reading = in_rows, encodings[rows], target[rows], is_audio, fill, is_read_next
            is_read = self._native.read_rows(*reading, fetched)
            self.blocks_read["native" if is_read else "python"] += len(in_rows)
            if not is_read:
                convert = (to_int16 if target.dtype == np.int16 else to_float) if is_audio else np.asarray
                self._read_in_python(in_rows, encodings[rows], target[rows], convert, fill, raise_if_cancelled, fetched)

    def _read_in_python(
        self,
        extents: Table,
        encodings: Table,
        target: NDArray[Any],
        convert: Any,
        fill: float,
        raise_if_cancelled: CancelCheck,
        fetched: FetchedBlocks | None,
    ) -> None:
        flat = target.reshape(-1, target.shape[2])
        filled = 0
        for row, done, frames in self.parts(
            extents, encodings, np.full(len(target), target.shape[2]), raise_if_cancelled, fetched
        ):
            place = row * target.shape[1] + done
            flat[filled:place] = fill
            filled = place + len(frames)
            flat[place:filled] = convert(frames)
        flat[filled:] = fill


def _decode_block(payload: memoryview, start: int, count: int, channels: int) -> NDArray[Any]:
    """Some frames of a block that is an audio file.

    The block has passed its checksum, so a failure here is not damage.
    """
    if (signal := decode_fastflac(payload, start, count, channels)) is not None:
        return signal
    try:
        signal = decode(payload, start, count)
        if len(signal) != count:
            raise BadEntryError(f"it gives {count - len(signal)} samples too few")
    except (BadEntryError, OSError) as error:
        raise GrainspeechError(
            f"Stored audio is intact, but does not decode here: {error}. Use the soundfile and av that converted it."
        ) from None
    return signal if signal.dtype == np.int16 else np.clip(signal, -1, 1, out=signal)  # lossy codecs overshoot
