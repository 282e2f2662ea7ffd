"""Decides which entries of an append the corpus already has, and finds free ids for those that only share a name."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import soxr

from grainspeech.audio.samples import Signal, adapt_channels, to_float
from grainspeech.base.errors import BadEntryError
from grainspeech.clock.reading import signals
from grainspeech.conversion.recipe import Settings
from grainspeech.conversion.scan import short_name
from grainspeech.conversion.segments import bounds
from grainspeech.conversion.sources import Opener
from grainspeech.corpus.views.view import Everything
from grainspeech.formats.entries.entry import Entry, Item, Rejected
from grainspeech.store.framing import cut_out, file_offset
from grainspeech.store.layout import AUDIO, Encoding, Table
from grainspeech.store.store import Store
from grainspeech.store.stores import Stores

_COMPARED_SECONDS = 30
_LENGTH_SLACK_SECONDS = 0.1  # a stated duration is rounded, and Lhotse's cuts are completed by mirroring
_EDGE_SAMPLES = 64  # which a resampler makes from the samples beyond a segment
_HEAD_BYTES = 64
_ROUNDING = 2 / 32768
# The error, as a share of the signal's amplitude, up to which two recordings are the same.
_SAME_WITHOUT_LOSS = 0.003
_SAME_AFTER_OPUS = 0.9  # an unrelated signal is off by 1 or more


class _StoredExamples:
    """The ids of a corpus, and whether an entry has the audio of one of them."""

    def __init__(self, store: Store, settings: Settings, opener: Opener) -> None:
        self._view = Everything(Stores([store]))
        self._store = store
        self._settings = settings
        self._opener = opener
        ids = (name for chunk in self._view.chunks() for name in self._view.column("id", chunk).to_pylist())
        self.rows = {name: row for row, name in enumerate(ids)}

    def is_same(self, name: str, entry: Entry) -> bool:
        """Without audio on both sides, there is only the name to go by."""
        clock = self._view.clock(np.array([self.rows[name]]), None)
        if not entry.sources or clock.spans["encoding"][0] == Encoding.ABSENT:
            return True
        rate = int(clock.rates[0])
        new = self._opening(entry, rate)
        if abs(len(new) - min(clock.lengths[0], _COMPARED_SECONDS * rate)) > _LENGTH_SLACK_SECONDS * rate:
            return False
        compared = clock.cut(np.array([0]), np.minimum(clock.lengths, len(new)))
        old = to_float(next(signals(compared.on(AUDIO, clock.spans)))[1]).mean(axis=1)
        inner = slice(_EDGE_SAMPLES, len(old) - _EDGE_SAMPLES) if len(old) > 4 * _EDGE_SAMPLES else slice(len(old))
        error = np.sqrt(np.mean((old[inner] - new[inner]) ** 2))
        share = _SAME_AFTER_OPUS if self._is_opus(clock.spans) else _SAME_WITHOUT_LOSS
        return bool(error <= share * np.sqrt(np.mean(old**2)) + _ROUNDING)

    def _is_opus(self, spans: Table) -> bool:
        """Whether a stored example lost detail when it was stored."""
        stream = self._store.streams[AUDIO]
        block = stream.extents(spans)[0]
        offset = int(block["offset"])
        with open(str(stream.paths[block["shard"]]), "rb") as file:
            start = file.seek(file_offset(offset))
            head = cut_out(file.read(2 * _HEAD_BYTES), start, offset, min(_HEAD_BYTES, int(block["size"])))
        return head.startswith(b"OggS") and b"OpusHead" in head

    def _opening(self, entry: Entry, rate: int) -> Signal:
        """The first seconds of an entry's audio, in mono at this rate."""
        with self._opener.open_audio(entry.sources) as decoder:
            start, stop = bounds(entry.segment, decoder.rate)
            decoder.skip_to(start)
            samples = decoder.read(max(min(stop - start, _COMPARED_SECONDS * decoder.rate), 0))
        if not len(samples):
            raise BadEntryError("it holds no samples")
        for channels in (entry.channels, self._settings.channels):
            samples = adapt_channels(samples, channels)
        mono = to_float(samples).mean(axis=1)
        return np.clip(mono if decoder.rate == rate else soxr.resample(mono, decoder.rate, rate), -1, 1)


def only_new(items: Iterable[Item], store: Store, settings: Settings, id_prefix: str) -> Iterator[Item]:
    """Rejects the entries that the corpus has, so that the same append, run twice, does not double the examples."""
    given_out = set[str]()
    with Opener() as opener:
        stored = _StoredExamples(store, settings, opener)
        for item in items:
            if isinstance(item, Entry):
                try:
                    _require_new(item, stored, id_prefix, given_out)
                except BadEntryError as error:
                    item = Rejected(item.place, str(error))
            yield item


def _numbered(name: str) -> Iterator[str]:
    """The ids that conversions give to entries of one name."""
    return itertools.chain([name], (f"{name}#{number}" for number in itertools.count(2)))


def _require_new(entry: Entry, stored: _StoredExamples, id_prefix: str, given_out: set[str]) -> None:
    """Raises for a repeat. An entry that has only the name of a stored example gets an id that is free."""

    def is_stored(name: str) -> bool:
        return id_prefix + name in stored.rows

    if entry.id:
        taken = [entry.id] if is_stored(entry.id) else []
    else:
        names = dict.fromkeys((short_name(entry.name), entry.name))
        taken = [one for name in names for one in itertools.takewhile(is_stored, _numbered(name))]
    for name in taken:
        if stored.is_same(id_prefix + name, entry):
            raise BadEntryError(f"the corpus already has the id {id_prefix + name!r}, with this audio")
    if taken and entry.id:
        raise BadEntryError(
            f"the corpus already has the id {id_prefix + entry.id!r}, with other audio; --id-prefix keeps them apart"
        )
    if taken:
        entry.id = next(name for name in _numbered(entry.name) if not is_stored(name) and name not in given_out)
        entry.notes += ("namesake",)
        given_out.add(entry.id)
