"""`grainspeech inspect`."""

from collections.abc import Iterator
from pathlib import Path

import click

from grainspeech.base.errors import brief
from grainspeech.base.units import format_bytes, format_count, format_duration
from grainspeech.cli.output import Report, html_option, json_option, show, table, write_file

_EXAMPLES_SHOWN = 3


@click.command()
@click.argument("corpus", nargs=-1, required=True)
@click.option(
    "--against",
    multiple=True,
    metavar="CORPUS",
    help="Flag audio, texts and speakers that this one has too. Repeatable.",
)
@click.option(
    "--hours",
    type=click.FloatRange(0),
    help="Listen to a random part of this size for faults: 100 by default, and all with --against. 0 reads no audio.",
)
@html_option
@json_option
def inspect(
    corpus: tuple[str, ...], against: tuple[str, ...], hours: float | None, html: Path | None, as_json: bool
) -> None:
    """Show a corpus's hours, durations, rates and columns, and flag what would harm training."""
    from grainspeech.conversion.workspace import read_unread
    from grainspeech.corpus.corpus import Corpus, view_of
    from grainspeech.store.folders import locate
    from grainspeech.tools.reports.corpus_report import describe_corpus
    from grainspeech.tools.reports.faults import find_faults
    from grainspeech.tools.reports.page import corpus_page

    opened = Corpus(corpus)
    other = Corpus(against) if against else None
    report = describe_corpus(view_of(opened)) | find_faults(opened, other, hours)
    report["unread"] = [group for folder in corpus for group in read_unread(locate(folder))]
    if html:
        write_file(html, corpus_page(" + ".join(corpus), _lines(report), opened, report["faults"]))
    show(report, as_json, _lines)


def _array(name: str, shape: list[int] | None, types: Report) -> str:
    rates = " or ".join(f"{rate:g}" for rate in types["rates"][:3] if rate)
    axes = ", ".join(["frames", *map(str, shape or ())])
    described = f"{name} ({axes}) {' or '.join(types['dtypes'])}"
    return f"{described} at {rates} Hz" if rates else described


def _lines(report: Report) -> Iterator[str]:
    from grainspeech.conversion.summary import NOT_ANNOTATED, describe_unread, is_annotated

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
            _array(name, shape, report["array_types"][name]) for name, shape in report["arrays"].items()
        )
    if (turns := report["turns"]) and turns["count"]:
        yield (
            f"Turns: {turns['count']:,} in {format_count(turns['examples'], 'example')}, by "
            f"{format_count(turns['speakers'], 'speaker')}; {turns['overlap']:.1%} of the speech overlaps"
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
    if not is_annotated(report["columns"]):
        yield NOT_ANNOTATED
    yield from describe_unread(report["unread"])
    faults = {kind: fault for kind, fault in report["faults"].items() if fault["count"]}
    heard = f"having listened to {format_count(report['listened_to'], 'example')}"
    yield f"Faults, {heard}:" if faults else f"No faults, {heard}."
    for kind, fault in faults.items():
        listed = ", ".join(brief(name, 40) for name in fault["examples"][:_EXAMPLES_SHOWN])
        if fault["count"] > _EXAMPLES_SHOWN:
            listed += ", ..."
        yield f"  {kind.replace('_', ' ')}: {fault['count']:,} ({listed})"
    if "speakers" in report.get("not_compared", ()):
        yield (
            "Speakers were not compared, since that needs a column 'speaker' in both corpora. If they are in 'label', "
            "copy it with gs.relabel."
        )
    for column, sides in report.get("vocabularies", {}).items():
        field, symbols = ("Tokens", "characters") if column == "text" else ("Label", "classes")
        yield (
            f"The {symbols} of {column!r} differ (only here: {brief(sides['only_here'])}; only there: "
            f"{brief(sides['only_there'])}), so {field}() would give each corpus other ids. Share one vocabulary: "
            f"{field}(vocabulary=train_loader.fields[{column!r}].vocabulary)."
        )
