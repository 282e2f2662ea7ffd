"""Prints a report as text or as JSON."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from grainspeech.base.errors import GrainspeechError

Report = dict[str, Any]
json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")


html_option = click.option(
    "--html",
    type=click.Path(path_type=Path, dir_okay=False),
    help="Also write a page with charts and rows to listen to.",
)


def write_file(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8", errors="xmlcharrefreplace")
    except OSError as error:
        raise GrainspeechError(f"{path} cannot be written: {error.strerror}.") from None


def work_options(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option(
        "--progress/--no-progress", default=None, help="Show progress bars. By default, on a terminal."
    )(command)
    return click.option(
        "--workers", type=click.IntRange(1), metavar="N", help="Processes. One for each core by default."
    )(command)


def show(report: Report, as_json: bool, to_lines: Callable[[Report], Iterable[str]]) -> None:
    click.echo(json.dumps(report, indent=1, default=str) if as_json else "\n".join(to_lines(report)))


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    """Indented, left-aligned columns."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
