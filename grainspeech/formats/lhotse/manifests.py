"""Lhotse manifests: cuts, or recordings joined with their supervisions and features."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from grainspeech.base.errors import BadEntryError, GrainspeechError
from grainspeech.formats.entries.entry import Entry, Item, ReadOptions, Rejected, attempt
from grainspeech.formats.entries.paths import Finder
from grainspeech.formats.lhotse.cuts import CUT_TYPES, CutReader, seconds
from grainspeech.formats.parsing.json_objects import Object, first_object, read_objects

_SUFFIXES = tuple(suffix + packed for suffix in (".json", ".jsonl", ".yaml", ".yml") for packed in ("", ".gz"))
Placed = tuple[str, Object]


def manifest_type(first: Object) -> str | None:
    """What a Lhotse manifest holds, from its first object."""
    if first.get("type") in CUT_TYPES or ("type" in first and first.keys() & {"recording", "tracks"}):
        return "cuts"
    if "sources" in first and "sampling_rate" in first:
        return "recordings"
    if "storage_type" in first and "num_frames" in first:
        return "features"
    is_supervision = {"id", "recording_id", "start", "duration"} <= first.keys()
    return (
        "supervisions"
        if is_supervision and not any("audio" in key or key in ("wav", "path") for key in first)
        else None
    )


def manifests_in(folder: Path) -> list[Path]:
    """By Lhotse's habit of naming them. Cuts, if there are any, already hold the rest."""
    files = sorted(path for path in folder.iterdir() if path.name.endswith(_SUFFIXES))
    cuts = [path for path in files if "cuts" in path.name]
    return cuts or [
        path for path in files if any(word in path.name for word in ("recordings", "supervisions", "features"))
    ]


def read_lhotse(paths: list[Path], options: ReadOptions) -> Iterator[Item]:
    by_type = defaultdict(list)
    for path in (file for given in paths for file in (manifests_in(given) if given.is_dir() else [given])):
        by_type[manifest_type(first_object(path, options.encoding)) or "cuts"].append(path)
    for path in by_type.pop("cuts", ()):
        reader = CutReader(Finder(path, options, cwd_first=True), options)
        for item in read_objects(path, options.encoding):
            yield item if isinstance(item, Rejected) else attempt(item[0], reader.entry, *item)
    if by_type.keys() == {"supervisions"}:
        raise GrainspeechError(
            f"{by_type['supervisions'][0]} holds supervisions only. Give its recordings manifest too."
        )
    if by_type:
        yield from _join(by_type, options)


def _join(by_type: dict[str, list[Path]], options: ReadOptions) -> Iterator[Item]:
    """One cut for each recording or, as in Lhotse, for each feature matrix if there are any."""
    leading = "features" if "features" in by_type else "recordings"
    held: dict[str, dict[str, list[Placed]]] = {"supervisions": defaultdict(list), "recordings": defaultdict(list)}
    for held_type in [held_type for held_type in held if held_type != leading]:
        for item in (item for path in by_type.get(held_type, ()) for item in read_objects(path, options.encoding)):
            if isinstance(item, Rejected):
                yield item
            else:
                held[held_type][str(item[1].get("id" if held_type == "recordings" else "recording_id"))].append(item)
    seen = set()
    position = 0
    for path in by_type[leading]:
        reader = CutReader(Finder(path, options, cwd_first=True), options)
        for item in read_objects(path, options.encoding):
            if not isinstance(item, Rejected):
                name = str(item[1].get("id" if leading == "recordings" else "recording_id"))
                seen.add(name)
                matching = {
                    held_type: [fields for _, fields in by_name.get(name, ())] for held_type, by_name in held.items()
                }
                yield attempt(item[0], _joined_entry, reader, item, f"{name}-{position}", leading, matching)
                position += 1
            else:
                yield item
    for held_type, by_name in held.items():
        for name, items in by_name.items():
            for place, _ in items if name not in seen else ():
                yield Rejected(place, f"{by_type[leading][0]} has nothing for recording {name!r} of these {held_type}")


def _joined_entry(reader: CutReader, item: Placed, name: str, leading: str, matching: dict[str, list[Object]]) -> Entry:
    place, fields = item
    start = seconds(fields, "start", 0)
    duration = seconds(fields, "duration")
    turns = matching["supervisions"]
    cut: Object = {"type": "MultiCut", "id": name, "start": start, "duration": duration}
    if leading == "features":
        turns = [turn for turn in turns if start - 1e-3 <= seconds(turn, "start") < start + duration]
        turns = [turn | {"start": round(seconds(turn, "start") - start, 8)} for turn in turns]
        cut |= {"features": fields, "channel": fields.get("channels") or 0}
        cut |= {"recording": matching["recordings"][0]} if matching["recordings"] else {}
    else:
        try:
            channels = fields.get("channel_ids") or sorted(
                c for source in fields["sources"] for c in source["channels"]
            )
        except (KeyError, TypeError) as error:
            raise BadEntryError(f"this is not a valid Lhotse recording: {error!r}") from None
        cut |= {"recording": fields, "channel": channels}
    return reader.entry(place, cut | {"supervisions": turns})
