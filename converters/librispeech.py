"""LibriSpeech: ROOT holds <split>/<speaker>/<chapter>/, each with FLAC files and a .trans.txt."""

from collections.abc import Iterator
from pathlib import Path

from _script import Example, write_splits


def examples(split: Path) -> Iterator[Example]:
    for transcripts in sorted(split.glob("*/*/*.trans.txt")):
        for line in filter(str.strip, transcripts.read_text(encoding="utf-8-sig").splitlines()):
            name, _, text = line.partition(" ")
            speaker, chapter = transcripts.parts[-3:-1]
            audio = transcripts.with_name(f"{name}.flac")
            yield {"id": name, "audio": audio, "text": text, "speaker": speaker, "chapter": chapter}


write_splits(
    __doc__,
    lambda root: {
        split.name: examples(split) for split in sorted(root.iterdir()) if any(split.glob("*/*/*.trans.txt"))
    },
)
