"""`grainspeech demo`."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

from grainspeech.base.errors import GrainspeechError
from grainspeech.cli.output import Report, json_option, show


@click.command()
@click.option(
    "--keep",
    type=click.Path(path_type=Path, file_okay=False),
    metavar="FOLDER",
    help="Work in this new folder and leave the files there.",
)
@json_option
def demo(keep: Path | None, as_json: bool) -> None:
    """Synthesise a corpus, convert it, train on it, stop midway and resume. Needs no network."""
    if keep and keep.exists() and any(keep.iterdir()):
        raise GrainspeechError(f"{keep} is not empty. Name a new folder.")
    from grainspeech.demo.run import run_demo

    with tempfile.TemporaryDirectory() as scratch:
        report = run_demo(keep or Path(scratch), lambda line: click.echo(line, err=as_json))
    show(report, as_json, _lines)
    if not report["resumed_batches_match"]:
        raise GrainspeechError("The resumed batches differ from those of an unbroken run. Please report this.")


def _lines(report: Report) -> Iterator[str]:
    yield ""
    verdict = "match" if report["resumed_batches_match"] else "DIFFER from"
    yield f"Resume:        the batches {verdict} an unbroken run's"
    yield f"Accuracy:      {report['accuracy']:.1%} on speakers held out from training"
    yield f"Throughput:    {report['audio_seconds_per_second']:,.0f} s of audio a second from the loader alone"
    yield f"Padding:       {report['padding']:.1%}"
    yield f"Compilations:  {report['compilations']}, for {report['shapes']} shapes and {report['steps']} steps"
