"""`grainspeech bench`."""

from collections.abc import Iterator
from typing import Any

import click

from grainspeech.cli.output import Report, json_option, show
from grainspeech.cli.plan import loader_arguments, make_loader


@click.command()
@loader_arguments
@click.option(
    "--time",
    "limit",
    type=click.FloatRange(0, min_open=True),
    default=5.0,
    help="Seconds to run; 5 by default.",
)
@click.option("--threads", type=int, help="Reading threads, in place of the config's.")
@json_option
def bench(limit: float, threads: int | None, as_json: bool, **arguments: Any) -> None:
    """Measure how fast a loader makes batches when nothing consumes them.

    CONFIG is a YAML file, or a corpus folder to try with Buckets(seconds=200, shapes=8).
    """
    from grainspeech.tools.reports.speed import measure_speed

    overrides: dict[str, Any] = {} if threads is None else {"threads": threads}
    show(measure_speed(make_loader(**arguments, epochs=None, **overrides), limit), as_json, _lines)


def _lines(report: Report) -> Iterator[str]:
    yield (
        f"{report['audio_seconds_per_second']:,.0f} s of audio a second: "
        f"{report['examples_per_second']:,.0f} examples, {report['batches_per_second']:,.1f} batches. "
        f"The first batch took {report['first_batch_seconds'] * 1000:,.0f} ms."
    )
    total = sum(report["work_seconds"].values())
    yield "Time by part: " + ", ".join(
        f"{part} {seconds / total:.0%}" for part, seconds in report["work_seconds"].items()
    )
    blocks = report["blocks_read"]
    yield f"Blocks read: {blocks['native']:,} natively ({report['native_build']}) and {blocks['python']:,} in Python."
    yield from (f"It is slower than it could be: {fault}." for fault in report["native_faults"])
    if report["epochs"] > 1:
        yield f"It ran {report['epochs']:,.1f} epochs, so the audio came from the page cache if it fits there."
