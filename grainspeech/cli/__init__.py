"""The `grainspeech` command. Each subcommand imports what it needs when it runs, so `--help` is quick."""

from typing import Any

import click

from grainspeech.base.errors import GrainspeechError
from grainspeech.cli.bench import bench
from grainspeech.cli.convert import convert
from grainspeech.cli.demo import demo
from grainspeech.cli.features import features, stats
from grainspeech.cli.inspect import inspect
from grainspeech.cli.plan import plan
from grainspeech.cli.prepare import prepare
from grainspeech.cli.upkeep import export, relabel, verify


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except GrainspeechError as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=_Commands,
    commands=[bench, convert, demo, export, features, inspect, plan, prepare, relabel, stats, verify],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="grainspeech")
def main() -> None:
    """Convert speech corpora once, then stream them as fast, static-shape, resumable batches."""
