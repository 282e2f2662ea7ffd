"""WebDataset tars: each audio member is an example, and members that share its name describe it."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from grainspeech.base.errors import BadEntryError
from grainspeech.formats.entries.entry import Entry, Item, ReadOptions, Rejected, attempt
from grainspeech.formats.entries.paths import (
    AUDIO_SUFFIXES,
    LAYOUTS_PAGE,
    count_endings,
    is_audio_name,
    is_documentation,
)
from grainspeech.formats.entries.side_files import attach, is_text_name
from grainspeech.formats.parsing.tars import Member, list_tar


def _no_audio(names: list[str]) -> str:
    return (
        f"the tar has no audio member: its members end in {count_endings(names)}, and audio ends in "
        f"{', '.join(sorted(AUDIO_SUFFIXES))}. Rename them, or write them from Python as in {LAYOUTS_PAGE}"
    )


def _prefixes(name: str) -> list[str]:
    """`d/a.b.txt` gives `d/a.b` and `d/a`."""
    prefixes = []
    while (stem := posixpath.splitext(name)[0]) != name:
        prefixes.append(stem)
        name = stem
    return prefixes


def read_webdataset(paths: list[Path], options: ReadOptions) -> Iterator[Item]:
    for path in paths:
        members, damage = list_tar(path, is_text_name)
        repeated = {name for name, count in Counter(name for name, _ in members).items() if count > 1}
        audio = [(name, member) for name, member in members if is_audio_name(name)]
        by_stem = defaultdict(list)
        by_key = defaultdict(list)
        for name, _ in audio:
            by_stem[_prefixes(name)[0]].append(name)
            by_key[_prefixes(name)[-1]].append(name)
        sides: dict[str, list[tuple[str, str, Member]]] = defaultdict(list)
        orphans = []
        why_orphaned = "no audio member has this name" if audio else _no_audio([name for name, _ in members])
        for name, member in members:
            if not is_audio_name(name):
                stem, owners = _find_owners(name, by_stem, by_key)
                for owner in owners:
                    sides[owner].append((name, name[len(stem) + 1 :], member))
                if not owners and not is_documentation(name):
                    orphans.append(Rejected(f"{path}:{name}", why_orphaned))
        if damage:
            # The last example may have lost members to the damage, so it goes too.
            yield Rejected(f"{path}:{audio.pop()[0]}" if audio else str(path), damage)
        yield from orphans
        for name, member in audio:
            yield attempt(f"{path}:{name}", _entry, f"{path}:{name}", name, member, sides[name], repeated, options)


def _find_owners(name: str, by_stem: dict[str, list[str]], by_key: dict[str, list[str]]) -> tuple[str, list[str]]:
    """Names may hold dots, so the longest match wins; `a.txt` also describes `a.audio.wav`."""
    prefixes = _prefixes(name)
    for stem in prefixes:
        if stem in by_stem:
            return stem, by_stem[stem]
    return (prefixes[0], by_key.get(prefixes[0], [])) if prefixes else ("", [])


def _entry(
    place: str, name: str, audio: Member, sides: list[tuple[str, str, Member]], repeated: set[str], options: ReadOptions
) -> Entry:
    if twice := repeated.intersection([name, *(side[0] for side in sides)]):
        raise BadEntryError(f"the tar has {min(twice)} twice, so it is unclear which members belong together")
    entry = Entry(place, (audio.source,), {}, name=_prefixes(name)[0])
    for _, suffix, member in sorted(sides, key=lambda side: (side[1] == "json", side[1])):
        attach(entry, suffix, member.source, member.content, options.encoding)
    return entry
