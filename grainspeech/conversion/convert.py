"""`convert`: the entry point for files on disk."""

import codecs
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from grainspeech.conversion import pipeline
from grainspeech.conversion.recipe import Settings
from grainspeech.conversion.summary import Summary
from grainspeech.conversion.workspace import Workspace
from grainspeech.errors import GrainspeechError
from grainspeech.formats.entry import ReadOptions
from grainspeech.formats.patterns import expand_input
from grainspeech.formats.registry import read_inputs
from grainspeech.options import Channels, Count, checked
from grainspeech.store.store import local_path

Codec = Literal["pcm", "flac", "opus"]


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
    audio_root: Path | None = None,
    on_error: Literal["fail", "skip"] = "fail",
    overwrite: bool = False,
    workers: Count | None = None,
    progress: bool | None = None,
) -> Summary:
    """Converts manifests or shards into a corpus. The same input gives the same bytes at any worker count.

    Args:
      inputs: Paths, each of which may be comma-separated, a brace pattern or a `*` pattern.
      output: The folder to write. If a conversion into it was interrupted, this one continues it.
      format: The input format, when detection is not wanted.
      codec: How audio is stored. `pcm` is the fastest to read.
      sample_rate: Resample to this rate, in Hz.
      channels: 1 to average the channels, or a list of the ones to keep.
      float32: Store lossy, resampled or averaged audio as float32 instead of int16.
      encoding: Of text files that have no byte-order mark. UTF-8 by default.
      audio_root: Where to look first for the files that a manifest names.
      on_error: `skip` leaves bad entries out and lists them in `skipped.jsonl`.
      overwrite: Replace a corpus in `output`. It stays whole until the new one is ready.
      workers: Processes to use; one for each core by default.
      progress: Show progress bars; by default, on a terminal only.
    """
    written = [os.fspath(item) for item in ([inputs] if isinstance(inputs, str | Path) else inputs)]
    paths = [path for text in written for path in expand_input(text)]
    if not paths:
        raise GrainspeechError("convert: there are no inputs.")
    _check_encoding(encoding)
    items = read_inputs(paths, format, ReadOptions(encoding, audio_root))
    settings = Settings(codec, sample_rate, channels, float32)
    title = ", ".join(written[:3]) + ", ..." * (len(written) > 3)
    workspace = Workspace(local_path(output))
    return pipeline.run(
        pipeline.Job(title, workspace, settings, on_error == "skip", overwrite, workers, progress), items
    )


def _check_encoding(encoding: str | None) -> None:
    try:
        "a".encode(codecs.lookup(encoding or "utf-8").name)
    except (LookupError, UnicodeError):
        raise GrainspeechError(f"There is no text encoding {encoding!r}. Try utf-8, latin-1 or gbk.") from None
