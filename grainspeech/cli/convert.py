"""`grainspeech convert`."""

import dataclasses
from typing import Any

import click

from grainspeech.cli.output import json_option, show


@click.command()
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.argument("output")
@click.option("--format", metavar="NAME", help="The input format. Detected by default.")
@click.option(
    "--codec",
    type=click.Choice(["pcm", "flac", "opus"]),
    default="pcm",
    help="How audio is stored. pcm, the default, reads fastest.",
)
@click.option("--sample-rate", type=click.IntRange(1), metavar="HZ", help="Resample to this rate.")
@click.option("--mono", is_flag=True, help="Average the channels.")
@click.option("--channel", type=int, multiple=True, metavar="N", help="Keep this channel, from 0. Repeatable.")
@click.option("--float32", is_flag=True, help="Store lossy, resampled or averaged audio as float32, not int16.")
@click.option("--encoding", metavar="NAME", help="Of text files without a byte-order mark. UTF-8 by default.")
@click.option("--audio-root", metavar="FOLDER", help="Look here first for the files that a manifest names.")
@click.option(
    "--on-error",
    type=click.Choice(["fail", "skip"]),
    default="fail",
    help="skip lists bad entries in OUTPUT/skipped.jsonl and goes on.",
)
@click.option("--overwrite", is_flag=True, help="Replace a corpus in OUTPUT.")
@click.option("--workers", type=click.IntRange(1), metavar="N", help="Processes. One for each core by default.")
@click.option("--progress/--no-progress", default=None, help="Show progress bars. By default, on a terminal.")
@json_option
def convert(mono: bool, channel: tuple[int, ...], as_json: bool, **options: Any) -> None:
    """Convert manifests or shards into a corpus folder.

    An INPUT may be comma-separated, or a pattern such as 'audio_{0..511}.tar'. If a conversion is
    interrupted, the same command continues it.
    """
    from grainspeech.conversion.convert import convert

    if mono and channel:
        raise click.UsageError("Pass either --mono or --channel.")
    summary = convert(channels=1 if mono else channel or None, **options)
    show(dataclasses.asdict(summary), as_json, lambda _: [str(summary)])
