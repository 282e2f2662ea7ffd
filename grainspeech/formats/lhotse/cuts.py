"""One Lhotse cut as an entry. A plain span of one file is read by us; the rest is left to Lhotse."""

import json
import os
from typing import Any

from grainspeech.base.errors import BadEntryError, brief
from grainspeech.formats.entries.entry import (
    LHOTSE_SHORTFALL,
    ArraySource,
    Entry,
    ReadOptions,
    Rule,
    Source,
    SourceRange,
    command_source,
    parse_id,
    parse_number,
)
from grainspeech.formats.entries.paths import Finder
from grainspeech.formats.parsing.json_objects import Object
from grainspeech.formats.parsing.kaldi_archives import array_at
from grainspeech.remote.mirror import remote_of
from grainspeech.store.column_types import type_of
from grainspeech.supervisions.labels import summary_columns
from grainspeech.supervisions.supervision import Supervision, parse_supervision

CUT_TYPES = ("MonoCut", "Cut", "MultiCut", "PaddingCut", "MixedCut")
_FILE_STORAGE = ("numpy_files", "lilcom_files", "lilcom_chunky", "numpy_hdf5", "lilcom_hdf5", "chunked_lilcom_hdf5")
_BYTES_PER_SECOND = 32000  # a guess, for sizing tasks


def seconds(fields: Object, key: str, default: float | None = None) -> float:
    value = parse_number(key, fields.get(key, default))
    if value is None:
        raise BadEntryError(f"there is no {key}")
    return value


def as_list(channels: Any) -> list[int]:
    return [int(channel) for channel in (channels if isinstance(channels, list) else [channels])]


def read_supervision(fields: Object, recording_start: float) -> Supervision:
    """Lhotse times alignments from the recording's start, and everything else from the cut's."""

    def item(raw: Any) -> Object:
        named = raw if isinstance(raw, dict) else dict(zip(("symbol", "start", "duration", "score"), raw, strict=False))
        start = round(seconds(named, "start") - recording_start, 8)
        return {
            "symbol": named["symbol"],
            "start": start,
            "duration": seconds(named, "duration"),
            "score": named.get("score"),
        }

    alignment = {kind: list(map(item, items)) for kind, items in (fields.get("alignment") or {}).items()}
    timing = {"start": seconds(fields, "start"), "duration": seconds(fields, "duration")}
    normal = {
        "id": parse_id(fields.get("id")),
        "channel": as_list(fields.get("channel", 0)),
        "alignment": alignment or None,
    }
    return parse_supervision(fields | timing | normal)


def _tracks(cut: Object) -> list[tuple[Object, float]]:
    """Each audible cut that is not itself a mix, with its offset."""
    if "tracks" not in cut:
        return [(cut, 0.0)]
    audible = [track for track in cut["tracks"] if not track.get("mute")] or cut["tracks"]
    return [
        (inner, seconds(track, "offset", 0) + offset) for track in audible for inner, offset in _tracks(track["cut"])
    ]


def _has(tracks: list[tuple[Object, float]], key: str, padding_key: str) -> bool:
    real = [cut for cut, _ in tracks if "feat_value" not in cut]
    return all(cut.get(key) for cut in real) if real else tracks[0][0].get(padding_key) is not None


class CutReader:
    def __init__(self, finder: Finder, options: ReadOptions) -> None:
        self._finder, self._options = finder, options

    def entry(
        self, place: str, cut: Object, audio: Source | None = None, arrays: dict[str, ArraySource] | None = None
    ) -> Entry:
        """`audio` and `arrays` are the members of a Shar, which stand in for the cut's placeholders."""
        type_of(cut)  # refuses deep nesting before anything recurses
        try:
            return self._entry(place, cut, audio, arrays or {})
        except (KeyError, TypeError, ValueError, AttributeError, IndexError, ArithmeticError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
            raise BadEntryError(f"this is not a valid Lhotse cut: {cause}") from None

    def _entry(self, place: str, cut: Object, audio: Source | None, arrays: dict[str, ArraySource]) -> Entry:
        if cut["type"] not in CUT_TYPES:
            raise BadEntryError(f"the cut's type is {brief(cut['type'])}; the known ones are {', '.join(CUT_TYPES)}")
        tracks = _tracks(cut)
        duration = round(max(offset + seconds(track, "duration") for track, offset in tracks), 8)
        turns = [
            read_supervision(fields, seconds(track, "start", 0)).retimed(shift=offset)
            for track, offset in tracks
            for fields in track.get("supervisions") or ()
        ]
        entry = Entry(place, (), summary_columns(turns), parse_id(cut["id"]), arrays=arrays)
        entry.segment = SourceRange(Rule.NEAREST, 0.0, duration, LHOTSE_SHORTFALL)
        entry.columns["supervisions"] = turns
        if origin := cut.get("recording") or cut.get("features"):
            entry.columns |= {
                "recording_id": origin.get("id", origin.get("recording_id")),
                "offset": seconds(cut, "start"),
            }
        leader = next((track for track, _ in tracks if "feat_value" not in track), tracks[0][0])
        entry.rate = int((leader.get("recording") or leader.get("features") or leader).get("sampling_rate") or 0)
        if audio:
            entry.sources = (audio,)
        elif _has(tracks, "recording", "num_samples"):
            self._add_audio(entry, cut, duration)
        if "features" not in arrays and _has(tracks, "features", "num_frames"):
            features = leader.get("features") or leader
            arrays["features"] = self._features(cut, features, duration)
        if not entry.sources and not arrays:
            raise BadEntryError("the cut has neither a recording nor features")
        for track, _ in tracks:
            self._add_custom(entry, cut, track.get("custom") or {}, duration)
        return entry

    def _add_audio(self, entry: Entry, cut: Object, duration: float) -> None:
        recording = cut.get("recording")
        if recording:
            wanted = set(as_list(cut.get("channel", 0)))
            sources = [source for source in recording["sources"] if wanted & set(as_list(source["channels"]))]
            order = [channel for source in sources for channel in as_list(source["channels"])]
            if unknown := wanted - set(order):
                raise BadEntryError(f"the recording has no channel {min(unknown)}")
            if len(sources) == 1 and not recording.get("transforms"):
                entry.sources = (self._plain_source(sources[0]),)
                entry.channel_ids = {channel: order.index(channel) for channel in wanted}
                entry.channels = tuple(sorted(entry.channel_ids.values()))
                if seconds(cut, "start") < 0:
                    raise BadEntryError("the cut starts before its recording")
                entry.segment = entry.segment._replace(start=seconds(cut, "start"))
                return
            entry.channel_ids = {channel: i for i, channel in enumerate(c for c in order if c in wanted)}
        entry.sources = (self._for_lhotse(cut, "recording", duration),)

    def _plain_source(self, source: Object) -> Source:
        if source["type"] == "command":
            return command_source(source["source"], self._options)
        if source["type"] not in ("file", "url"):
            raise BadEntryError(
                f"a source of type {brief(source['type'])} cannot be read; for a Shar, give its whole folder"
            )
        return self._finder.source(source["source"])

    def _features(self, cut: Object, features: Object, duration: float) -> ArraySource:
        sample_rate = features.get("sampling_rate")
        shift = features["frame_shift"]
        # Frames are a whole number of samples apart, so at 22,050 Hz a shift of 0.01 s is not quite that.
        rate = sample_rate / max(round(shift * sample_rate), 1) if sample_rate else 1 / shift
        if features.get("storage_type") == "kaldiio" and "tracks" not in cut:
            window = seconds(cut, "start") - seconds(features, "start"), duration
            return array_at(features["storage_path"], self._finder, rate)._replace(window=window)
        return ArraySource("lhotse", self._for_lhotse(cut, "features", duration), rate)

    def _add_custom(self, entry: Entry, cut: Object, custom: Object, duration: float) -> None:
        for name, value in custom.items():
            if name in entry.arrays:
                continue
            if isinstance(value, dict) and "sources" in value:
                source = self._for_lhotse(cut, name, duration, int(value["sampling_rate"]))
                entry.arrays[name] = ArraySource("framed recording", source)
            elif isinstance(value, dict) and {"array", "storage_type"} & value.keys():
                rate = 1 / value["frame_shift"] if value.get("frame_shift") else 0.0
                axis = value.get("temporal_dim", 0)
                entry.arrays[name] = ArraySource("lhotse", self._for_lhotse(cut, name, duration), rate, axis)
            else:
                entry.columns.setdefault(f"custom_{name}" if entry.columns.get(name, value) != value else name, value)

    def _for_lhotse(self, cut: Object, wanted: str, duration: float, custom_rate: int = 0) -> Source:
        files: list[str] = []
        detail = json.dumps([wanted, self._vetted(_only(cut, wanted), files), custom_rate])
        if remote := next(filter(remote_of, files), None):
            raise BadEntryError(
                f"Lhotse itself must load this cut, and cannot read {remote}; give a local copy as --audio-root"
            )
        return Source(
            "lhotse", files[0] if files else os.devnull, 0, round(abs(duration) * _BYTES_PER_SECOND) + 1, detail
        )

    def _vetted(self, value: Any, files: list[str]) -> Any:
        """A copy with absolute paths, and with nothing that would make Lhotse run, unpickle or download."""
        if isinstance(value, list):
            return [self._vetted(item, files) for item in value]
        if not isinstance(value, dict):
            return value
        value = {key: self._vetted(item, files) for key, item in value.items()}
        if "source" in value and "type" in value:
            source = self._plain_source(value)
            if source.access == "file":
                value |= {"type": "file", "source": source.path}
                files.append(source.path)
        if "storage_type" in value:
            if value["storage_type"] not in _FILE_STORAGE:
                raise BadEntryError(
                    f"features stored as {brief(value['storage_type'])} cannot be read; store them in files"
                )
            value["storage_path"] = self._finder.require(value["storage_path"], "feature storage", os.path.exists)
            files.append(value["storage_path"])
        return value


def _only(cut: Object, wanted: str) -> Object:
    """The cut without the data that is not being loaded."""
    kept = {key: value for key, value in cut.items() if key not in ("supervisions", "custom")}
    if "tracks" in cut:
        return kept | {"tracks": [track | {"cut": _only(track["cut"], wanted)} for track in cut["tracks"]]}
    if wanted == "recording":
        kept.pop("features", None)
    elif wanted == "features":
        kept.pop("recording", None)
    else:
        kept |= {"custom": {name: value for name, value in (cut.get("custom") or {}).items() if name == wanted}}
    return kept if "feat_value" in cut else kept | {"supervisions": []}
