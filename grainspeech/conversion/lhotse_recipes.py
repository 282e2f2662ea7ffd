"""`convert_recipe`: a known corpus, prepared by Lhotse's recipe for it and converted split by split."""

import contextlib
import dataclasses
import inspect
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import xxhash

from grainspeech.audio.decode import open_decoder
from grainspeech.base.errors import BadEntryError, GrainspeechError, import_extra, suggest
from grainspeech.conversion.convert import convert
from grainspeech.conversion.summary import Summary
from grainspeech.conversion.to_bucket import scratch_for
from grainspeech.conversion.workspace import files_of_corpus
from grainspeech.formats.entries.entry import Unread
from grainspeech.formats.entries.paths import is_audio_name, walk_files
from grainspeech.formats.parsing.json_objects import read_objects
from grainspeech.store.files import replacing
from grainspeech.store.folders import Location, locate

_MANIFEST = re.compile(r"(.*?)[-_]?(recordings|cuts)[-_]?(.*?)\.jsonl?(\.gz)?")
_NOT_OF_THE_RESULT = ("workers", "progress", "scheduler", "on_error")  # options that may change when a run continues


def convert_recipe(
    name: str, root: str | Path, output: str | Path, arguments: Mapping[str, Any] | None = None, **options: Any
) -> dict[str, Summary]:
    """Converts a downloaded corpus by Lhotse's `prepare_<name>`, into a folder of `output` for each split.

    Nothing is downloaded. A split whose recordings have one supervision each gets an example for each supervision.
    If it is interrupted, the same call continues it.

    Args:
      root: The recipe's first argument, usually the corpus's folder.
      arguments: Its others, such as `dataset_parts`.
      options: Those of `convert`.

    >>> sorted(gs.convert_recipe("yesno", "waves_yesno", "corpora/yesno", workers=1))
    ['test', 'train']
    """
    if not os.path.exists(root):
        raise GrainspeechError(f"{root} does not exist. A recipe takes the folder of a corpus that is on this machine.")
    target = locate(output)
    call = name, Path(root).absolute(), dict(arguments or {})
    if options.get("dry_run") or options.get("part"):  # neither finishes a split, and several may run at once
        with tempfile.TemporaryDirectory() as temporary:
            return _convert_splits(*call, target, options, Path(temporary))
    deciding = sorted((key, value) for key, value in options.items() if key not in _NOT_OF_THE_RESULT)
    folder = scratch_for(target, "recipes") / xxhash.xxh3_64_hexdigest(ascii((call, deciding)).encode())
    if not folder.is_dir():  # what another call left says nothing about this one's splits
        shutil.rmtree(folder.parent, ignore_errors=True)
    try:
        summaries = _convert_splits(*call, target, options, folder)
    except GrainspeechError:
        shutil.rmtree(folder / "manifests", ignore_errors=True)  # the user may now mend the files that they list
        raise
    shutil.rmtree(folder.parent, ignore_errors=True)
    return summaries


def _convert_splits(
    name: str, root: Path, arguments: dict[str, Any], target: Location, options: dict[str, Any], folder: Path
) -> dict[str, Summary]:
    """`folder` keeps the recipe's manifests, and a file for each split that was begun, which then gets its summary."""
    prepared = folder / "manifests"
    if not (prepared / "complete").exists():
        shutil.rmtree(prepared, ignore_errors=True)
        prepared.mkdir(parents=True)
        _prepare(name, root, prepared, arguments)
        (prepared / "complete").touch()
    if not (splits := _find_splits(prepared)):
        raise GrainspeechError(f"Lhotse's recipe {name} found no recordings in {root}.")
    summaries: dict[str, Summary] = {}
    for split, manifests in splits.items():
        record = folder / f"{split}.json"
        is_there = bool(files_of_corpus(target / split))
        if is_there and record.exists() and record.stat().st_size:
            summaries[split] = _read_summary(record, target / split)
            continue
        own: dict[str, Any] = {"format": "lhotse"}
        if is_there and record.exists() and not options.get("append"):  # it was stopped just before its summary
            own["overwrite"] = True
        if _has_one_supervision_each(manifests):
            own["per_supervision"] = True
        if not is_there:
            record.write_text("")
        if summary := convert(manifests, str(target / split), **(options | own)):
            summaries[split] = summary
            with replacing(record) as temporary:
                temporary.write_text(json.dumps(dataclasses.asdict(summary), default=str))
    if summaries and (left_out := _audio_left_out(root, splits)):
        summaries[next(reversed(summaries))].unread.append(left_out.report("", ()))
    return summaries


def _read_summary(record: Path, output: Location) -> Summary:
    fields = json.loads(record.read_text())
    if isinstance(output, Path):
        fields |= {key: Path(fields[key]) for key in ("output", "report") if fields[key]}
    return Summary(**fields)


def _audio_left_out(root: Path, splits: dict[str, list[Path]]) -> Unread | None:
    """Recipes pass over audio that has no transcript, or is of another microphone, and at most log it."""
    used = set[str]()
    for manifests in splits.values():
        for fields in _objects(manifests[0]):
            sources = (fields.get("recording") or fields).get("sources", ())
            used.update(os.path.abspath(source["source"]) for source in sources)
    files = walk_files(root) if root.is_dir() else ()
    left = [str(file) for file in files if is_audio_name(file.name) and str(file) not in used]
    return Unread("Audio files that the recipe put in no split", len(left), left[0]) if left and used else None


@contextlib.contextmanager
def _offline(name: str, recipe: str, root: Path, folder: Path) -> Iterator[None]:
    """Refuses any download, and spares two recipes theirs."""
    refusal = GrainspeechError(
        f"Lhotse's recipe {name} wants to download something. Run `lhotse prepare` yourself, and convert its manifests."
    )
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch("socket.getaddrinfo", side_effect=refusal))
        if recipe == "voxceleb":  # it fetches a list of trials, for manifests that we do not read
            stack.enter_context(mock.patch("lhotse.recipes.voxceleb._prepare_voxceleb_trials", return_value={}))
        if recipe == "voxpopuli":  # it fetches its annotations unless they lie among its manifests
            for table in root.glob("asr_*.tsv.gz"):
                (folder / table.name).symlink_to(table)
        yield


@contextlib.contextmanager
def _measuring_audio_ourselves() -> Iterator[None]:
    """Lhotse needs sph2pipe to measure SPHERE files, and FFmpeg or torchaudio for Opus and m4a."""
    module = sys.modules["lhotse.audio.recording"]
    lhotses_own = module.info

    def measure(path: Any, **options: Any) -> Any:
        if not str(path).lower().endswith((".sph", ".opus", ".m4a")):
            return lhotses_own(path, **options)
        try:
            with open(path, "rb") as file, open_decoder(file) as decoder:
                frames = decoder.declared or sum(map(len, decoder.pieces()))
        except BadEntryError as error:
            raise GrainspeechError(f"{path}: {error}. Mend or remove it, and run the same command again.") from None
        seconds = frames / decoder.rate
        return SimpleNamespace(
            channels=decoder.channels, frames=frames, samplerate=decoder.rate, duration=seconds, video=None
        )

    with mock.patch.object(module, "info", measure):
        yield


def _prepare(name: str, root: Path, folder: Path, arguments: Mapping[str, Any]) -> None:
    recipes = import_extra("lhotse.recipes", "lhotse", "--recipe")
    known = [function.removeprefix("prepare_") for function in dir(recipes) if function.startswith("prepare_")]
    if (plain := name.lower().replace("-", "_")) not in known:
        raise GrainspeechError(f"Lhotse has no recipe {name!r}. {suggest(plain, known)}")
    prepare = getattr(recipes, f"prepare_{plain}")
    signature = inspect.signature(prepare)
    place = "corpus_dir" if "corpus_dir" in signature.parameters else next(iter(signature.parameters))
    ours: dict[str, Any] = {place: root, "output_dir": folder}
    if "absolute_paths" in signature.parameters:  # otherwise the manifests keep only the last folders of each path
        ours["absolute_paths"] = True
    if plain == "switchboard":  # which would fetch them
        ours["transcripts_dir"] = root
    others = ", ".join(key for key in signature.parameters if key not in (place, "output_dir"))
    advice = f"--recipe-argument takes: {others or 'none'}."
    try:
        bound = signature.bind(**{**ours, **arguments})
    except TypeError as error:
        raise GrainspeechError(f"The recipe {name}: {error}. {advice}") from None
    try:
        # Some recipes print their progress, which would spoil the output of --json.
        with _offline(name, plain, root, folder), _measuring_audio_ourselves(), contextlib.redirect_stdout(sys.stderr):
            prepare(**bound.arguments)
    except GrainspeechError:
        raise
    except Exception as error:  # Lhotse reports bad input with assertions and every other type
        raise GrainspeechError(
            f"Lhotse's recipe {name} failed on {root}: {type(error).__name__}: {str(error).rstrip('.')}. "
            f"Most recipes need every part of their corpus, unless an argument names some. {advice}"
        ) from error


def _find_splits(folder: Path) -> dict[str, list[Path]]:
    """By Lhotse's names, `<corpus>_recordings_<split>`. Cuts count only where there are no recordings."""
    found = [(file, match) for file in sorted(folder.rglob("*")) if (match := _MANIFEST.fullmatch(file.name))]
    found = [item for item in found if item[1][2] == "recordings"] or found
    found = [item for item in found if next(read_objects(item[0], None), None)]
    has_variants = len({match[1] for _, match in found}) > 1
    splits = {}
    for file, match in found:
        variant = match[1] if has_variants else ""
        name = "-".join(filter(None, (variant, match[3]))) or "all"
        splits[name] = [file, *_supervisions_of(file)] if match[2] == "recordings" else [file]
    return splits


def _supervisions_of(recordings: Path) -> list[Path]:
    """Their name may be longer: `chime6-mdm_recordings_dev` goes with `chime6-mdm-ref_supervisions_dev`."""
    before, _, after = recordings.name.partition("recordings")
    if (plain := recordings.with_name(f"{before}supervisions{after}")).exists():
        return [plain]
    return sorted(recordings.parent.glob(f"{before.rstrip('-_')}-*supervisions{after}"))[:1]


def _objects(manifest: Path) -> Iterator[dict[str, Any]]:
    return (item[1] for item in read_objects(manifest, None) if isinstance(item[1], dict))


def _has_one_supervision_each(manifests: list[Path]) -> bool:
    def names(path: Path, key: str) -> list[str]:
        return sorted(str(fields.get(key)) for fields in _objects(path))

    return len(manifests) == 2 and names(manifests[0], "id") == names(manifests[1], "recording_id")
