"""`convert`: the entry point for files on disk."""

import contextlib
import dataclasses
import fcntl
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import xxhash

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.options import Channels, Count, Name, Natural, checked
from grainspeech.conversion import pipeline
from grainspeech.conversion.dry_run import MOST_READ, preview
from grainspeech.conversion.recipe import Codec, Layout, Settings
from grainspeech.conversion.scan import SecondName
from grainspeech.conversion.summary import refusing_guesses
from grainspeech.conversion.to_bucket import scratch_for
from grainspeech.conversion.turns import with_transcripts
from grainspeech.formats.entries.entry import Item, ReadOptions, Unread
from grainspeech.formats.entries.guesses import Options, repeated
from grainspeech.formats.entries.patterns import expand_input
from grainspeech.formats.registry import advice_on_transcripts, find_inputs, read_inputs
from grainspeech.remote.mirror import Mirror, remote_of
from grainspeech.remote.paths import is_url
from grainspeech.store.files import locked
from grainspeech.store.folders import locate


@checked
def convert(
    inputs: str | Path | Sequence[str | Path],
    output: str | Path,
    *,
    format: str | None = None,
    codec: Codec = "pcm",
    sample_rate: Count | None = None,
    channels: Channels | None = None,
    float32: bool = False,
    encoding: str | None = None,
    audio_root: str | Path | None = None,
    columns: Mapping[str, str | int] | None = None,
    streams: Mapping[SecondName, Name] | None = None,
    per_supervision: bool = False,
    symbols: str | Path | None = None,
    textgrids: str | Path | None = None,
    allow_commands: bool = False,
    on_error: Literal["fail", "skip"] = "fail",
    overwrite: bool = False,
    workers: Count | None = None,
    scheduler: str | None = None,
    part: tuple[Natural, Count] | None = None,
    progress: bool | None = None,
    transcripts: str | Path | Sequence[str | Path] = (),
    ignore_endings: Sequence[Name] = (),
    label: Literal["top", "parent", "none"] = "top",
    append: bool = False,
    dry_run: bool = False,
    layout: Layout | None = None,
    strict: bool = False,
    from_path: Name | None = None,
    id_prefix: str = "",
    decimal_mark: Literal[".", ","] | None = None,
    time_unit: Literal["seconds", "samples", "100ns", "none"] | None = None,
    tiers: Sequence[Name] = (),
) -> Any:
    """Converts manifests, shards or folders into a corpus, and returns a summary.

    The same input gives the same bytes at any worker count.

    Args:
      inputs: Paths or `gs://` or `s3://` URLs, each of which may be comma-separated, a brace pattern or a `*` pattern.
      output: The folder to write. If a conversion into it was interrupted, this one continues it.
      format: The input format, when detection is not wanted.
      codec: How audio is stored. `pcm` is the fastest to read, and `fastflac` nearly as fast at 62 % of the size.
      sample_rate: Resample to this rate, in Hz.
      channels: 1 to average the channels, or a list of the ones to keep. Only their supervisions are kept.
      float32: Store lossy, resampled or averaged audio as float32 instead of int16.
      encoding: Of text files that have no byte-order mark. UTF-8 by default.
      audio_root: Where to look first for the files that a manifest names. `FOLDER/**` also finds them by their names
        alone, in any subfolder.
      columns: From our names (`audio`, `id`, `text`, `start`, `end`, or any other) to a table's own.
      streams: Second recordings, from a name to the column that has their paths, to a Kaldi `.scp`, or to a folder
        that is laid out as the input folder is. They are cut, resampled and stored as the first.
      per_supervision: Make an example of each supervision, not of each cut or recording.
      symbols: For TTS filelists: a symbol table, so that an unknown symbol is a bad entry.
      textgrids: For TTS filelists: the folder of Montreal Forced Aligner's output, to take durations from.
      allow_commands: Run the shell commands that a `wav.scp` or a Lhotse source holds.
      on_error: `skip` leaves bad entries out and lists them in `skipped.jsonl`.
      overwrite: Replace a corpus in `output`. It stays whole until the new one is ready.
      workers: Processes to use; one for each core by default.
      scheduler: The address of a Dask scheduler whose workers see the same files.
      part: (this job from 0, number of jobs). Does a share of the work and returns None. When all have
        ended, the same call without `part` completes the corpus.
      progress: Show progress bars; by default, on a terminal only.
      transcripts: For a folder or a zip: read only these transcripts. Each is a file, or a pattern such as `*.en.vtt`.
        For a fairseq list: its label files, or their folder, if they do not lie beside it.
      ignore_endings: Endings of audio files' names, such as `_mic1`, that their transcripts do not have.
      label: The folder that a file's `label` comes from: the one under the root, or the one that holds the file.
      append: Add to the corpus in `output`, without rewriting its audio.
      dry_run: Write nothing, and return what the conversion would find and make, in place of its summary.
      layout: `runs` stores each shard in the order of length, which `run_length` needs. `shuffled_runs` also deals the
        recordings to the shards at random. The examples keep their order either way.
      strict: A guess that changes a value is an error, which names the option that settles it.
      from_path: A pattern such as `wav/{speaker}/{video}/*.wav`, which takes columns from each audio file's path.
      id_prefix: Put before every id, so that two deliveries with the same ids can be in one corpus.
      decimal_mark: Of the numbers in a CSV.
      time_unit: Of the two numbers that open each line of a recording's `.txt` or `.lab`. With `none` they are words.
      tiers: The tiers of a TextGrid that give the turns, as names or patterns. `*` is all that have unknown names.

    >>> gs.convert("train.jsonl", "converted", sample_rate=16000, workers=1).examples
    40
    """
    written = [os.fspath(item) for item in ([inputs] if isinstance(inputs, str | Path) else inputs)]
    if not written:
        raise GrainspeechError("convert: there are no inputs.")
    if part and part[0] >= part[1]:
        raise GrainspeechError(f"There is no part {part[0]} of {part[1]}: parts count from 0.")
    if append and (overwrite or part):
        raise GrainspeechError("--append goes with neither --overwrite nor --part.")
    chosen = tuple(map(str, [transcripts] if isinstance(transcripts, str | Path) else transcripts))
    target = locate(output)
    names = {ours: str(theirs) for ours, theirs in (columns or {}).items()}
    searches_audio_root = audio_root is not None and os.path.basename(audio_root) == "**"
    if audio_root and searches_audio_root:
        audio_root = os.path.dirname(audio_root) or "."
    with _mirror(scratch_for(target, "incoming"), is_shared=bool(part)) as mirror, contextlib.ExitStack() as stack:
        paths = [path for text in written for path in expand_input(text, mirror)]
        root, table, grids = (given and _reach(given, mirror) for given in (audio_root, symbols, textgrids))
        if root and not (root.is_dir() or remote_of(root)):
            raise GrainspeechError(f"--audio-root {root} is not a folder.")
        if grids:
            mirror.look_into(grids)
        options = ReadOptions(
            encoding,
            root or None,
            names,
            allow_commands,
            table or None,
            grids or None,
            mirror,
            streams or {},
            chosen,
            tuple(ignore_endings),
            label,
            MOST_READ if dry_run else None,
            searches_audio_root=searches_audio_root,
            from_path=from_path,
            decimal_mark=decimal_mark,
            time_unit=time_unit,
            tiers=tuple(tiers),
        )
        settings = Settings(codec, sample_rate, channels, float32, layout)
        kept = _kept_arguments(options, per_supervision, on_error, id_prefix)
        stack.enter_context(_advising(paths, options, str(output), (*kept, *settings.arguments())))
        found = find_inputs(paths, format, options)
        items = read_inputs(paths, found, options, lambda read: with_transcripts(read, settings, per_supervision))
        items = _with_whole_commands(items, paths, format, options, kept)
        if strict:
            items = refusing_guesses(items)
        if dry_run:
            return preview(items, found, settings, str(output), id_prefix)
        title = ", ".join(written[:3]) + (", ..." if len(written) > 3 else "")
        job = pipeline.Job(
            title,
            target,
            settings,
            on_error == "skip",
            overwrite,
            workers,
            progress,
            scheduler,
            mirror.with_urls,
            append,
            id_prefix,
        )
        if part is None:
            return pipeline.run(job, items)
        # A Kaldi directory's tables can be mended without changing the folder's own time.
        signed = [
            *paths,
            *(file for path in paths if path.is_dir() for file in sorted(path.iterdir()) if file.is_file()),
        ]
        stamps = [
            (os.path.abspath(path), path.stat().st_mtime_ns)
            for path in signed
            if not (remote_of(path) and path.is_dir())
        ]
        signature = xxhash.xxh3_64_hexdigest(
            ascii((stamps, os.getcwd(), format, options, settings, per_supervision, on_error, strict)).encode()
        )
        pipeline.run_part(job, items, signature, *part)
    return None


def _kept_arguments(options: ReadOptions, per_supervision: bool, on_error: str, id_prefix: str) -> Options:
    """The options of this conversion that any command in its messages must repeat, beside those for the audio."""
    values = {
        "--encoding": options.encoding,
        "--decimal-mark": options.decimal_mark,
        "--from-path": options.from_path,
        "--id-prefix": id_prefix,
        "--on-error": on_error if on_error != "fail" else None,
    }
    words = tuple(word for flag, value in values.items() if value for word in (flag, value))
    return (*words, "--per-supervision") if per_supervision else words


def _with_whole_commands(
    items: Iterator[Item], paths: list[Path], format: str | None, options: ReadOptions, kept: Options
) -> Iterator[Item]:
    """Completes the commands that readers offer, so that running one loses nothing that this conversion has."""
    of_same_input = repeated("--stream", *(f"{name}={place}" for name, place in options.streams.items()))
    if format:
        of_same_input += ("--format", format)
    for item in items:
        if isinstance(item, Unread) and item.arguments:
            source = Path(item.arguments[0])
            arguments = item.arguments + kept + (of_same_input if source in paths else ())
            ending = item.output_ending
            if len(paths) > 1:  # the command reads one input, so it must not replace the corpus of all
                ending = ending or f"-{source.stem}"
            item = dataclasses.replace(item, arguments=arguments, output_ending=ending)
        yield item


@contextlib.contextmanager
def _advising(paths: list[Path], options: ReadOptions, output: str, kept: Options) -> Iterator[None]:
    """Adds to an error the command that works, if transcripts were given in place of a manifest."""
    try:
        yield
    except GrainspeechError as error:
        error.args = (str(error) + advice_on_transcripts(paths, options, output, kept),)
        raise


def _reach(given: str | Path, mirror: Mirror) -> Path:
    path = mirror.path_of(given) if isinstance(given, str) and is_url(given) else Path(given)
    mirror.look_at(path)
    return path


@contextlib.contextmanager
def _mirror(folder: Path, is_shared: bool) -> Iterator[Mirror]:
    """Its folder exists only if something in a bucket is named. `--part` jobs leave it for the last run to remove."""
    mirror = Mirror(folder)
    with contextlib.ExitStack() as stack:
        # Not if another conversion is using it; and a local one must work where the cache cannot be written.
        with contextlib.suppress(OSError):
            lock = folder.with_suffix(".lock")
            stack.enter_context(locked(lock, (fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX) | fcntl.LOCK_NB))
            if not is_shared:
                shutil.rmtree(folder, ignore_errors=True)
                stack.callback(lock.unlink, missing_ok=True)
                stack.callback(shutil.rmtree, folder, ignore_errors=True)
        try:
            yield mirror
        except GrainspeechError as error:
            error.args = (mirror.with_urls(str(error)),)
            raise
