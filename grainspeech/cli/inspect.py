"""`grainspeech inspect`."""

from collections.abc import Iterator

import click

from grainspeech.cli.output import Report, json_option, show, table
from grainspeech.errors import brief
from grainspeech.units import format_bytes, format_count, format_duration


@click.command()
@click.argument("corpus", nargs=-1, required=True)
@json_option
def inspect(corpus: tuple[str, ...], as_json: bool) -> None:
    """Show a corpus's hours, durations, rates and columns."""
    from grainspeech.corpus.corpus import Corpus, view_of
    from grainspeech.reports import describe_corpus

    show(describe_corpus(view_of(Corpus(corpus))), as_json, _lines)


def _lines(report: Report) -> Iterator[str]:
    yield (
        f"{format_count(report['examples'], 'example')}, {format_duration(report['hours'] * 3600)}, "
        f"{format_bytes(report['bytes'])} in {format_count(report['shards'], 'shard')}"
    )
    yield "Durations: " + ", ".join(f"{name} {seconds:.2f} s" for name, seconds in report["durations"].items())
    yield "Sample rates: " + ", ".join(f"{rate} Hz ({count:,})" for rate, count in report["sample_rates"].items())
    yield "Channels: " + ", ".join(
        f"{int(number) or 'no audio'} ({count:,})" for number, count in report["channels"].items()
    )
    if report["arrays"]:
        yield "Arrays: " + ", ".join(
            f"{name} ({', '.join(['frames', *map(str, shape)])})" for name, shape in report["arrays"].items()
        )
    if report["columns"]:
        yield "Columns:"
        rows = [
            (
                name,
                about["type"],
                "many" if about["distinct"] is None else about["distinct"],
                about["missing"],
                brief(about["example"], 50),
            )
            for name, about in report["columns"].items()
        ]
        yield from table([("name", "type", "distinct", "missing", "example"), *rows])
