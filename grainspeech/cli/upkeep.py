"""`grainspeech relabel`, `verify` and `export`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from grainspeech.base.units import format_count
from grainspeech.cli.output import Report, json_option, show

_EXAMPLES_SHOWN = 20


@click.command()
@click.argument("corpus")
@click.argument("manifest", type=click.Path(path_type=Path))
@click.option("--encoding", metavar="NAME", help="Of a manifest without a byte-order mark. UTF-8 by default.")
@click.option(
    "--on-error",
    type=click.Choice(["fail", "skip"]),
    default="fail",
    help="skip passes over rows whose id the corpus lacks.",
)
@json_option
def relabel(corpus: str, manifest: Path, encoding: str | None, on_error: Any, as_json: bool) -> None:
    """Add or replace columns from a JSON, CSV or TSV manifest, joined on id. No audio is touched."""
    from grainspeech.tools.upkeep.relabel import relabel

    show(relabel(corpus, manifest, encoding=encoding, on_error=on_error), as_json, _relabel_lines)


def _relabel_lines(report: Report) -> Iterator[str]:
    yield f"Updated {report['matched']:,} of {format_count(report['examples'], 'example')}."
    for change in ("added", "replaced"):
        if report[change]:
            yield f"Columns {change}: {', '.join(report[change])}"
    if count := report.get("unchanged_supervisions"):
        yield (
            f"Examples with several supervisions, which keep their own text and speaker: {count:,}. style='k2' and "
            "masks read those. To change them, give a new `supervisions` list."
        )
    if report["unknown"]:
        yield f"Rows skipped because the corpus lacks their id: {report['unknown']:,}"


@click.command()
@click.argument("corpus")
@json_option
def verify(corpus: str, as_json: bool) -> None:
    """Check every byte of a corpus, and name the examples that any damage costs. Exits with 1 if there is any."""
    from grainspeech.tools.upkeep.verify import verify

    report = verify(corpus)
    show(report, as_json, _verify_lines)
    if not report["ok"]:
        raise SystemExit(1)


def _verify_lines(report: Report) -> Iterator[str]:
    for fault in report["damaged"]:
        lost = fault["examples"]
        listed = ", ".join(lost[:_EXAMPLES_SHOWN]) + (", ... (see --json)" if len(lost) > _EXAMPLES_SHOWN else "")
        cost = f"{format_count(len(lost), 'example')} lost: {listed}" if lost else "No example is lost."
        yield f"{fault['shard']} {fault['problem']}. {cost}"
    if report["ok"]:
        examples = format_count(report["examples"], "example")
        shards = format_count(report["shards"], "shard")
        yield f"No damage in {examples} and {shards}."
    else:
        yield "Copy these shards again, or convert again. Loader(on_error='skip') trains without the lost examples."


@click.command()
@click.argument("corpus", nargs=-1, required=True)
@click.argument("output", type=click.Path(path_type=Path))
@click.option(
    "--format", type=click.Choice(["nemo", "lhotse"]), default="nemo", help="Of the manifest; nemo by default."
)
@json_option
def export(corpus: tuple[str, ...], output: Path, format: Any, as_json: bool) -> None:
    """Write a corpus out as WAV files, .npy arrays and a manifest, in the new folder OUTPUT."""
    from grainspeech.corpus.corpus import Corpus
    from grainspeech.tools.upkeep.export import export

    opened = Corpus(corpus)
    report = {"manifest": export(opened, output, format=format), "examples": len(opened)}
    show(report, as_json, lambda _: [f"{report['manifest']}: {format_count(len(opened), 'example')}."])
