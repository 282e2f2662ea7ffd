"""`grainspeech plan`."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from grainspeech.base.units import format_bytes, format_count, format_duration
from grainspeech.cli.convert import parse_part
from grainspeech.cli.output import Report, html_option, json_option, show, table, write_file

if TYPE_CHECKING:
    from grainspeech.loader import Loader


def loader_arguments(command: Callable[..., None]) -> Callable[..., None]:
    """How `plan` and `bench` are told which loader to make."""
    for decorate in (
        click.option("--shapes", type=int, help="Batch by Buckets with this many shapes."),
        click.option("--seconds", type=float, help="Batch by Buckets with this budget."),
        click.option("--corpus", multiple=True, help="Use this corpus in place of the config's. Repeatable."),
        click.argument("config"),
    ):
        command = decorate(command)
    return command


def make_loader(
    config: str, corpus: tuple[str, ...], seconds: float | None, shapes: int | None, **overrides: Any
) -> "Loader":
    from grainspeech.loader import Loader

    is_corpus = os.path.isdir(config) or "://" in config
    if is_corpus or seconds is not None or shapes is not None:
        overrides["batching"] = {
            "buckets": {
                "seconds": 200 if seconds is None else seconds,
                "shapes": 8 if shapes is None else shapes,
            }
        }
    if corpus:
        overrides["corpus"] = corpus
    return Loader.from_config({"corpus": config} if is_corpus else config, **overrides)


@click.command()
@loader_arguments
@click.option("--step", type=click.IntRange(0), metavar="N", help="List the examples of this batch, from 0.")
@click.option("--fill-cache", is_flag=True, help="Do the loader's passes over the corpus now, into GRAINSPEECH_CACHE.")
@click.option("--workers", type=click.IntRange(1), help="Processes for --fill-cache; by default one for each core.")
@click.option("--scheduler", metavar="ADDRESS", help="Run the work of --fill-cache on this Dask cluster.")
@click.option("--part", metavar="I/N", callback=parse_part, help="Do share I of N of --fill-cache, from 0.")
@click.option("--hosts", type=click.IntRange(1), help="Processes that share each batch, for the buffer of runs.")
@click.option("--clumping", metavar="COLUMN", help="With run_length: show how this column clumps. By default, speaker.")
@html_option
@json_option
def plan(step: int | None, html: Path | None, as_json: bool, fill_cache: bool, **arguments: Any) -> None:
    """Show a loader's steps, shapes and padding, and what it filters out. Only --html reads audio.

    CONFIG is a YAML file, or a corpus folder to try with Buckets(seconds=200, shapes=8).
    """
    from grainspeech.loader import schedule_of
    from grainspeech.tools.reports.page import plan_page
    from grainspeech.tools.reports.plan_report import describe_plan, describe_step
    from grainspeech.tools.reports.requests_report import describe_requests
    from grainspeech.tools.upkeep import fill_cache as filling

    workers = arguments.pop("workers")
    scheduler = arguments.pop("scheduler")
    hosts = arguments.pop("hosts")
    column = arguments.pop("clumping")
    given_part = arguments.pop("part")
    part = (int(given_part[0]), int(given_part[1])) if given_part else None
    if fill_cache:
        if step is not None or html:
            raise click.UsageError("--fill-cache shows no plan, so it takes neither --step nor --html.")
        if part and part[0] >= part[1]:
            raise click.UsageError(f"There is no part {part[0]} of {part[1]}: parts count from 0.")
        show(filling.fill_cache(lambda: make_loader(**arguments), workers, scheduler, part), as_json, _filled_lines)
        return
    if workers or scheduler or part:
        raise click.UsageError("--workers, --scheduler and --part need --fill-cache.")
    schedule = schedule_of(make_loader(**arguments))
    report = describe_plan(schedule)
    if schedule.batches.plan.run_length or schedule.batches.view.stores.is_remote or hosts or column:
        hosts = hosts or (schedule.rows.hosts if schedule.rows else 1)
        report["requests"] = describe_requests(schedule.batches, hosts, column)
    if html:
        write_file(html, plan_page(arguments["config"], _lines(report), schedule.batches, step))
    if step is None:
        show(report, as_json, _lines)
    else:
        show(describe_step(schedule, step), as_json, _step_lines)


def _filled_lines(report: Report) -> Iterator[str]:
    if report["missing_parts"]:
        yield (
            f"This share is done, and the pass still lacks {format_count(report['missing_parts'], 'part')}. When all "
            "jobs have ended, run them again for the next pass, or run once without --part."
        )
        return
    yield f"{report['cache']} has all that this loader needs."
    if not report["is_shared"]:
        yield "Only this machine uses it. Set GRAINSPEECH_CACHE to a folder or a bucket that all hosts share."


def _step_lines(report: Report) -> Iterator[str]:
    examples = report["examples"]
    yield f"Step {report['step']:,}, in epoch {report['epoch']:,}, has {format_count(len(examples), 'example')}:"
    yield from table(
        [
            list(examples[0]),
            *(
                [f"{value:.2f}" if isinstance(value, float) else repr(value) for value in example.values()]
                for example in examples
            ),
        ]
    )


def _request_lines(report: Report) -> Iterator[str]:
    yield (
        f"From cloud storage: about {report['requests_per_example']:.3g} requests and "
        f"{format_bytes(round(report['bytes_per_example']))} an example, which is {report['bytes_read_ratio']:.2f} "
        "times the bytes needed"
    )
    if buffer := report.get("buffer"):
        yield (
            f"Buffer for runs: up to {format_bytes(buffer['bytes_wanted'])} in each of "
            f"{format_count(buffer['hosts'], 'host')}, and the limit is {format_bytes(buffer['limit'])}"
        )
        if buffer["fetched_together"] < report["run_length"]:
            yield (
                f"  To fit, a request fetches {buffer['fetched_together']} of a run's {report['run_length']} examples, "
                "so there are more requests than that. Raise GRAINSPEECH_BUFFER_GB, or lower shapes."
            )
    if (clumping := report.get("clumping")) and clumping["ratio"] is not None:
        yield (
            f"Clumping of {clumping['column']!r} over {format_count(clumping['steps'], 'step')}: "
            f"{clumping['ratio']:.1f} times that of a global shuffle"
        )
    yield from (f"  {advice}" for advice in report["advice"])


def _lines(report: Report) -> Iterator[str]:
    yield f"{format_count(report['stored_examples'], 'example')} stored"
    for stage in report["stages"]:
        change = stage["after"] - stage["before"]
        yield f"  {stage['description']} " + (f"makes {stage['after']:,}" if change > 0 else f"drops {-change:,}")
    yield (
        f"{format_count(report['examples'], 'example')}, {format_duration(report['hours'] * 3600)}, "
        f"{format_count(report['steps_per_epoch'], 'step')} an epoch at {format_count(len(report['shapes']), 'shape')}:"
    )
    if report["static"]:
        shapes = [
            {key: f"{value:.2f}" if key == "seconds" else value for key, value in shape.items()}
            for shape in report["shapes"]
        ]
        keys = [*(key for key in shapes[-1] if key != "steps"), "steps"]
        yield from table([keys, *([shape.get(key, 0) for key in keys] for shape in shapes)])
    else:
        yield "  Each batch is padded to its own longest row. For JAX, give the batching shapes=."
    if report["padding"] is None:
        yield f"An epoch draws {format_count(report['rows'], 'row')}, so it does not hold each example exactly once."
    else:
        padding = (
            f"about {report['padding']:.1%} (an estimate)"
            if report["padding_is_estimate"]
            else f"{report['padding']:.2%}"
        )
        yield f"Padding: {padding}, with {format_count(report['filler_rows'], 'filler row')}"
    for key, share in report["unknown_tokens"].items():
        if share:
            yield f"Unknown tokens in {key!r}: {share:.2%}"
    if dropped := report["dropped"]:
        yield f"Left out: {format_count(len(dropped), 'example')}, such as {dropped[0]!r}; --json lists them."
    if "requests" in report:
        yield from _request_lines(report["requests"])
    if mix := report.get("mix"):
        yield f"In {format_count(mix['steps'], 'step')} the mix draws:"
        rows = [
            (
                part["path"],
                format_duration(part["hours"] * 3600),
                f"{part['rows_drawn']:,}",
                format_duration(part["hours_drawn"] * 3600),
                f"{part['passes']:.2f}",
            )
            for part in mix["corpora"]
        ]
        yield from table([("corpus", "has", "rows", "drawn", "passes"), *rows])
