"""`grainspeech convert`."""

import dataclasses
import re
from typing import Any

import click

from grainspeech.cli.output import json_option, show, work_options


def _parse_columns(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if not all(re.match(r"[^=]+=", value) for value in values):
        raise click.BadParameter(
            f"write it as {option.metavar}, as in {'clean=clean_path' if option.name == 'streams' else 'audio=path'}"
        )
    return dict(value.split("=", 1) for value in values)


def parse_part(context: click.Context, option: click.Parameter, value: str | None) -> list[str] | None:
    if value is not None and not re.fullmatch(r"\d+/\d+", value):
        raise click.BadParameter("write it as in 0/8")
    return value.split("/") if value else None


@click.command()
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@click.argument("output")
@click.option(
    "--format",
    metavar="NAME",
    help="Detected by default. One of nemo, lhotse, shar, webdataset, kaldi, funasr, json, csv, filelist, "
    "tts, parquet, rttm, pairs, fairseq, gigaspeech, folder, zip.",
)
@click.option(
    "--codec",
    type=click.Choice(["pcm", "fastflac", "flac", "opus", "original"]),
    default="pcm",
    help="How audio is stored. pcm, the default, reads fastest; fastflac is nearly as fast, at 62 % of the size.",
)
@click.option(
    "--layout",
    type=click.Choice(["runs", "shuffled_runs"]),
    help="For training from cloud storage with run_length: store each shard by length, and perhaps shuffle first.",
)
@click.option("--sample-rate", type=click.IntRange(1), metavar="HZ", help="Resample to this rate.")
@click.option("--mono", is_flag=True, help="Average the channels.")
@click.option("--channel", type=int, multiple=True, metavar="N", help="Keep this channel, from 0. Repeatable.")
@click.option("--float32", is_flag=True, help="Store lossy, resampled or averaged audio as float32, not int16.")
@click.option("--encoding", metavar="NAME", help="Of text files without a byte-order mark. UTF-8 by default.")
@click.option(
    "--audio-root",
    metavar="FOLDER",
    help="Look here first for the files that a manifest names. 'FOLDER/**' finds them by name in any subfolder.",
)
@click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="OURS=THEIRS",
    callback=_parse_columns,
    help="Which column of a table is the audio, id, text, start, end and so on. Repeatable.",
)
@click.option(
    "--stream",
    "streams",
    multiple=True,
    metavar="NAME=COLUMN",
    callback=_parse_columns,
    help="Store the files that a column or a Kaldi .scp names, or those of a parallel folder, as a second recording. "
    "Repeatable.",
)
@click.option(
    "--from-path", metavar="PATTERN", help="Take columns from each file's path, as in 'wav/{speaker}/{video}/*.wav'."
)
@click.option(
    "--strict", is_flag=True, help="Stop at a guess that changes a value, and name the option that settles it."
)
@click.option("--decimal-mark", type=click.Choice([".", ","]), help="Of the numbers in a CSV.")
@click.option(
    "--time-unit",
    type=click.Choice(["seconds", "samples", "100ns", "none"]),
    help="Of the two numbers that open each line of a .txt or .lab. With none, they are words.",
)
@click.option(
    "--tier",
    "tiers",
    multiple=True,
    metavar="NAME",
    help="A tier of the TextGrids that gives turns. '*' is all that have unknown names. Repeatable.",
)
@click.option(
    "--transcripts",
    multiple=True,
    metavar="FILE",
    help="For a folder: read only these transcripts. A pattern such as '*.en.vtt' will do. "
    "For a fairseq list: its label files, or their folder. Repeatable.",
)
@click.option(
    "--ignore-ending",
    "ignore_endings",
    multiple=True,
    metavar="TEXT",
    help="An ending of audio files' names, such as _mic1, that their transcripts lack. Repeatable.",
)
@click.option(
    "--label",
    type=click.Choice(["top", "parent", "none"]),
    default="top",
    help="The folder that a file's label comes from: the one under INPUT, or the one that holds the file.",
)
@click.option(
    "--recipe", metavar="NAME", help="Prepare INPUT by Lhotse's recipe, into OUTPUT/<split>. Nothing is downloaded."
)
@click.option(
    "--recipe-argument",
    "arguments",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_parse_columns,
    help="Passed to the recipe, read as YAML. Repeatable.",
)
@click.option("--per-supervision", is_flag=True, help="Make an example of each supervision, turn or subtitle.")
@click.option("--symbols", metavar="FILE", help="Check the phonemes of TTS filelists against this table.")
@click.option("--textgrids", metavar="FOLDER", help="Take the durations of TTS filelists from these TextGrids.")
@click.option("--allow-commands", is_flag=True, help="Run the shell commands in a wav.scp or a Lhotse source.")
@click.option(
    "--on-error",
    type=click.Choice(["fail", "skip"]),
    default="fail",
    help="skip lists bad entries in OUTPUT/skipped.jsonl and goes on.",
)
@click.option("--overwrite", is_flag=True, help="Replace a corpus in OUTPUT.")
@click.option("--append", is_flag=True, help="Add to the corpus in OUTPUT, without rewriting its audio.")
@click.option("--id-prefix", default="", metavar="TEXT", help="Put this before every id, to keep deliveries apart.")
@click.option(
    "--dry-run", is_flag=True, help="Show the format, columns, rows, guesses, hours and sizes. Write nothing."
)
@work_options
@click.option("--scheduler", metavar="ADDRESS", help="Run the tasks on this Dask cluster.")
@click.option(
    "--part", metavar="I/N", callback=parse_part, help="Do share I of N, from 0. Afterwards, run once without --part."
)
@json_option
def convert(
    mono: bool, channel: tuple[int, ...], as_json: bool, recipe: str | None, arguments: dict[str, str], **options: Any
) -> None:
    """Convert manifests, shards or folders of audio into a corpus folder.

    An INPUT may be comma-separated, or a pattern such as 'audio_{0..511}.tar'. If a conversion is
    interrupted, the same command continues it.
    """
    from grainspeech.conversion.convert import convert

    if mono and channel:
        raise click.UsageError("Pass either --mono or --channel.")
    if not options["inputs"]:
        if not options["dry_run"]:
            raise click.UsageError("Give an INPUT, and the OUTPUT folder to write.")
        options |= {"inputs": [options["output"]], "output": "OUTPUT"}
    options["channels"] = 1 if mono else channel or None
    if recipe:
        _convert_recipe(recipe, arguments, as_json, **options)
        return
    if arguments:
        raise click.UsageError("--recipe-argument needs --recipe.")
    summary = convert(**options)
    if summary is None:
        done = "This part is done. When all are, run the same command without --part."
        show({"part": "/".join(options["part"])}, as_json, lambda _: [done])
    else:
        show(dataclasses.asdict(summary), as_json, lambda _: [str(summary)])


def _convert_recipe(name: str, written: dict[str, str], as_json: bool, inputs: tuple[str, ...], **options: Any) -> None:
    import yaml

    from grainspeech.conversion.lhotse_recipes import convert_recipe

    if len(inputs) > 1:
        raise click.UsageError("--recipe takes one INPUT, the corpus's folder.")
    try:
        arguments = {key: yaml.safe_load(value) for key, value in written.items()}
    except yaml.YAMLError as error:
        raise click.BadParameter(str(error), param_hint="--recipe-argument") from None
    summaries = convert_recipe(name, inputs[0], arguments=arguments, **options)
    show(
        {split: dataclasses.asdict(each) for split, each in summaries.items()},
        as_json,
        lambda _: map(str, summaries.values()),
    )
