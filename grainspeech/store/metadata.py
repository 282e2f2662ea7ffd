"""`corpus.json`: what a corpus consists of."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import pydantic
import xxhash

from grainspeech.base.errors import GrainspeechError, StorageError
from grainspeech.remote.files import RemoteFile
from grainspeech.remote.paths import RemotePath
from grainspeech.store.files import replacing, sync
from grainspeech.store.layout import AUDIO, METADATA_FILE, VERSION, Table, shards_file
from grainspeech.store.shards import FileName as FileName
from grainspeech.store.shards import ShardInfo as ShardInfo
from grainspeech.store.shards import ShardTable
from grainspeech.store.tables import TableInfo as TableInfo
from grainspeech.store.tables import open_table

STREAM_NAME = r"^[A-Za-z][A-Za-z0-9_]{0,63}$"
StreamName = Annotated[str, pydantic.Field(pattern=STREAM_NAME)]


class StreamInfo(pydantic.BaseModel):
    """The audio, a second recording or a named array, with its shards."""

    fingerprint: str
    frame_shape: list[int] | None  # None for audio, whose channel count may vary
    shards: Sequence[ShardInfo] = ()  # from version 3, `read_metadata` takes them from their table if they have one
    revision: pydantic.NonNegativeInt = 0  # names its tables, so that new ones can be put beside the old
    is_second_recording: bool = False  # from version 2. It has a `frame_shape` if mono keeps its channel axis

    @property
    def is_audio(self) -> bool:
        return self.frame_shape is None or self.is_second_recording


class Change(NamedTuple):
    """The checksum of a column or a stream before an append and after it. The earlier rows hold what they held."""

    before: str | None  # None if it was not there
    after: str


class Earlier(pydantic.BaseModel):
    """What a corpus was before one append."""

    examples: int
    seconds: float
    fingerprint: str
    columns: dict[str, Change]
    streams: dict[str, Change]


class Metadata(pydantic.BaseModel):
    """The content of `corpus.json`."""

    format: str = "grainspeech"
    version: int = 1
    examples: int
    seconds: float
    fingerprint: str
    streams: dict[StreamName, StreamInfo]
    tables: dict[FileName, TableInfo]
    earlier: list[Earlier] = []  # the oldest first


def stream_fingerprint(spans: Table, blocks: Table) -> str:
    digest = xxhash.xxh3_64(spans.view(np.uint8))
    digest.update(blocks["checksum"].tobytes())
    return digest.hexdigest()


def read_metadata(folder: Path | RemotePath) -> Metadata:
    path = folder / METADATA_FILE
    try:
        fields = json.loads(path.read_bytes() if isinstance(path, Path) else RemoteFile(path).read())
        version = fields["version"]
        if version not in range(1, VERSION + 1):
            raise GrainspeechError(
                f"{folder} has format version {version}, and this grainspeech reads up to {VERSION}. Upgrade it."
            )
        metadata = Metadata.model_validate(fields)
    except (FileNotFoundError, NotADirectoryError):
        cause = (
            "there is no such folder"
            if isinstance(folder, Path) and not folder.is_dir()
            else f"it has no {METADATA_FILE}"
        )
        if isinstance(folder, Path) and folder.is_file():
            cause = "it is a file; gs.load_view opens a saved view"
        raise GrainspeechError(
            f"{folder} is not a corpus: {cause}. `grainspeech convert INPUT OUTPUT` makes one, "
            "and continues a conversion that was interrupted."
        ) from None
    except OSError as error:
        raise StorageError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError) as error:
        raise GrainspeechError(f"{path} is damaged or is not a grainspeech file: {error!r}") from None
    for name, stream in metadata.streams.items():
        if "shards" not in stream.model_fields_set:
            records = open_table(folder, shards_file(name, stream.revision), metadata.tables)[:]
            stream.shards = ShardTable(name, stream.revision, records)
    return metadata


def write_metadata(folder: Path, metadata: Metadata) -> None:
    """Makes the folder a corpus. Everything else must be in place."""
    tabled = [
        name for name, stream in metadata.streams.items() if shards_file(name, stream.revision) in metadata.tables
    ]
    left_out: Any = {name: set() for name in metadata.streams}
    for name, stream in metadata.streams.items():
        if name in tabled:
            left_out[name].add("shards")
        if not stream.is_second_recording:
            left_out[name].add("is_second_recording")
    fields = metadata.model_dump(exclude={"streams": left_out})
    if not metadata.earlier:
        del fields["earlier"]
    # The lowest version that holds it, so that older releases open whatever they can read.
    has_second = any(stream.is_second_recording for stream in metadata.streams.values())
    fields["version"] = 2 if has_second or metadata.streams[AUDIO].revision else 1
    if tabled:
        fields["version"] = 3
    sync(folder)
    with replacing(folder / METADATA_FILE) as temporary:
        temporary.write_text(json.dumps(fields, indent=1) + "\n")
    sync(folder)
