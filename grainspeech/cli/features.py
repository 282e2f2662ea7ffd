"""`grainspeech features` and `stats`."""

import json
from pathlib import Path
from typing import Any

import click

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.units import format_count
from grainspeech.cli.output import json_option, show, work_options, write_file

_KINDS = click.Choice(["fbank", "mfcc", "nemo_log_mel", "whisper_log_mel", "vits_spectrogram"])
_set_option = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="An option of the front end, as in num_filters=40. Repeatable.",
)


def _front_end(kind: str, settings: tuple[str, ...]) -> Any:
    from grainspeech.config import read_front_end

    if not all("=" in setting for setting in settings):
        raise click.BadParameter("write it as in num_filters=40", param_hint="--set")
    options = dict(setting.split("=", 1) for setting in settings)
    return read_front_end(
        {kind: {key: None if value in ("null", "None") else value for key, value in options.items()}}, "--set"
    )


@click.command()
@click.argument("corpus")
@click.option("--kind", type=_KINDS, default="fbank", help="The front end; fbank by default.")
@_set_option
@click.option("--name", default="features", help="Of the new array; features by default.")
@click.option("--dtype", type=click.Choice(["float32", "float16"]), default="float32", help="float16 halves the size.")
@click.option("--channel", type=click.IntRange(0), metavar="N", help="Use this channel. By default they are averaged.")
@click.option("--overwrite", is_flag=True, help="Replace an array of that name.")
@work_options
@json_option
def features(corpus: str, kind: str, settings: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Compute features and store them in a corpus. If it is interrupted, the same command continues."""
    from grainspeech.tools.upkeep.features import add_features

    count = add_features(corpus, _front_end(kind, settings), **options)
    name = options["name"]
    show(
        {"name": name, "examples": count}, as_json, lambda _: [f"Stored {name!r} for {format_count(count, 'example')}."]
    )


@click.command()
@click.argument("corpus", nargs=-1, required=True)
@click.argument("output", type=click.Path(path_type=Path, dir_okay=False))
@click.option("--name", help="Measure this stored array; features by default.")
@click.option("--kind", type=_KINDS, help="Measure this front end on the audio instead.")
@_set_option
@click.option("--hours", type=float, help="Use a random subset of this size.")
def stats(
    corpus: tuple[str, ...],
    output: Path,
    name: str | None,
    kind: str | None,
    settings: tuple[str, ...],
    hours: float | None,
) -> None:
    """Write the mean and standard deviation of each feature bin to the JSON file OUTPUT, for GlobalNormalize."""
    from grainspeech.corpus.corpus import Corpus
    from grainspeech.fields.signals.audio import Audio
    from grainspeech.fields.signals.features import Features
    from grainspeech.tools.upkeep.features import feature_stats

    if (name and kind) or (settings and not kind):
        raise click.UsageError("Pass either --name, or --kind with any --set.")
    if not output.parent.is_dir():
        raise GrainspeechError(f"{output} cannot be written: there is no folder {output.parent}.")
    opened = Corpus(corpus) if hours is None else Corpus(corpus).subset(hours=hours)
    field = Features(_front_end(kind, settings), audio=Audio(channels=1)) if kind else Features(name or "features")
    statistics = feature_stats(opened, field)
    write_file(output, json.dumps({"mean": statistics.mean, "std": statistics.std}) + "\n")
    click.echo(f"{output}: {format_count(len(statistics.mean), 'bin')}, from {format_count(len(opened), 'example')}.")
