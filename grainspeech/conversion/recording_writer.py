"""Stores the segments of one recording in one pass. Overlaps are stored once, and gaps not at all."""

from collections import Counter

import numpy as np

from grainspeech.audio.decoder import PIECE, Decoder
from grainspeech.audio.samples import Signal
from grainspeech.conversion.run_writer import RunWriter, Span, StoredFormat
from grainspeech.conversion.segments import bounds, fit, look_ahead
from grainspeech.formats.entries.entry import SourceRange
from grainspeech.store.shard_writer import ShardWriter


class RecordingWriter:
    """Writes the segments of one recording to a shard.

    Segments must come in order of their starts. Memory does not grow with the recording.
    """

    def __init__(self, decoder: Decoder, stored_format: StoredFormat, shard: ShardWriter, notes: Counter[str]) -> None:
        self._decoder = decoder
        self._format = stored_format
        self._shard = shard
        self._notes = notes
        self._run: RunWriter | None = None
        self._tail: Signal = np.zeros((0, decoder.channels), decoder.dtype)
        self._clipped = self._too_loud = False

    def advance(self, segment: SourceRange) -> None:
        """Decodes and stores up to the segment's end. An error here is the recording's."""
        decoder = self._decoder
        start, stop = bounds(segment, decoder.rate)
        if self._run is None or start >= self._run.end:
            self._close_run()
            decoder.skip_to(start)
            self._run = RunWriter(self._shard, self._format, decoder.position)
            self._tail = self._tail[:0]
        for piece in decoder.pieces(stop + look_ahead(segment, decoder.rate)):
            self._run.write(piece)
            is_short = len(self._tail) and len(piece) < PIECE
            self._tail = np.concatenate([self._tail[-decoder.rate :], piece]) if is_short else piece

    def span(self, segment: SourceRange) -> Span:
        """Where the segment just advanced to lies. An error here is the segment's alone."""
        run, available = self._run, self._decoder.position
        assert run is not None
        start, stop = fit(segment, self._decoder.rate, available, self._notes)
        if stop > run.end:
            mirrored = np.pad(self._tail, ((0, stop - available), (0, 0)), "reflect")
            run.write(mirrored[run.end - stop :])
        return run.span(start, stop)

    def close(self) -> None:
        self._close_run()
        self._notes["clipped"] += self._clipped
        self._notes["too_loud"] += self._too_loud
        self._notes["unfinished"] += self._decoder.is_unfinished

    def _close_run(self) -> None:
        if self._run:
            self._run.close()
            self._clipped |= self._run.clipped
            self._too_loud |= self._run.too_loud
