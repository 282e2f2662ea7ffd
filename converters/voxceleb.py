"""VoxCeleb 1 or 2: ROOT holds <speaker>/<video>/ with wav or m4a files. The one split is `all`."""

from collections.abc import Iterator
from pathlib import Path

from _script import Example, write_splits


def examples(root: Path) -> Iterator[Example]:
    for audio in sorted(root.glob("id*/*/[0-9]*")):
        speaker, video = audio.parts[-3:-1]
        # Trial lists name recordings this way.
        yield {"id": f"{speaker}/{video}/{audio.stem}", "audio": audio, "speaker": speaker, "video": video}


write_splits(__doc__, lambda root: {"all": examples(root)} if any(root.glob("id*/*/*")) else {})
