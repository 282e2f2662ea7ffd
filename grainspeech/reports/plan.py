"""What a plan will do."""

from typing import Any

from grainspeech.batching.mix_plan import MixPlan
from grainspeech.corpus.mix import MixView
from grainspeech.loading.schedule import ENDLESS, Schedule
from grainspeech.samplers.plan import ListPlan
from grainspeech.store.column_types import to_python


def describe_plan(schedule: Schedule) -> dict[str, Any]:
    """For the first epoch. Padding is the share of the planned audio arrays beyond each example's planned length."""
    batches = schedule.batches
    examples, plan, view = batches.examples, batches.plan, batches.view
    rows = sum(steps * shape.rows for shape, steps in plan.steps_by_shape.items())
    padded = sum(steps * shape.rows * shape.length for shape, steps in plan.steps_by_shape.items())
    valid, samples = (len(view), float(examples.lengths @ examples.counts)) if plan.is_a_cover else (rows, None)
    report: dict[str, Any] = {}
    if isinstance(plan, ListPlan):
        valid, samples, rows, padded = plan.totals()
    elif isinstance(plan, MixPlan) and isinstance(view, MixView):
        samples = float(plan.totals(plan.steps)[1].sum())
        report["mix"] = _describe_mix(
            view, plan, schedule.first_step(1) if schedule.stop == ENDLESS else schedule.stop, examples.sample_rate
        )
    shapes = [
        {"rows": shape.rows, "samples": shape.length, "seconds": shape.length / examples.sample_rate, "steps": steps}
        | {key: value for key, value in (("tokens", shape.tokens), ("segments", shape.segments)) if value}
        for shape, steps in plan.steps_by_shape.items()
    ]
    return {
        "stored_examples": len(view.stores),
        "stages": [stage._asdict() for stage in view.stages],
        "examples": len(view),
        "hours": view.seconds() / 3600,
        "steps_per_epoch": schedule.first_step(1),
        "sample_rate": examples.sample_rate,
        "static": plan.is_static,
        "shapes": shapes,
        "rows": rows,
        "filler_rows": rows - getattr(plan, "packed_rows", valid),
        "dropped": view.column("id", plan.dropped).to_pylist(),
        "padding": samples and 1 - samples / padded,
        **report,
    }


def _describe_mix(view: MixView, plan: MixPlan, steps: int, rate: int) -> dict[str, Any]:
    """What the whole run draws from each corpus, or one epoch if the run has no end."""
    rows, samples = plan.totals(steps)
    corpora = [
        {
            "path": str(part.stores),
            "examples": len(part),
            "hours": part.seconds() / 3600,
            "rows_drawn": count,
            "hours_drawn": own / rate / 3600,
            "passes": count / len(part),
        }
        for part, count, own in zip(view.parts, rows.tolist(), samples.tolist(), strict=True)
    ]
    return {"steps": steps, "corpora": corpora}


def describe_step(schedule: Schedule, number: int) -> dict[str, Any]:
    """The examples of one global batch, counting steps from 0 as a state's `step` does."""
    view, step = schedule.batches.view, schedule.batches.step(number)
    numbers, (indices, _, valid, _) = step.batch.examples()
    columns = {"row": numbers.tolist(), "index": indices.tolist(), "valid": valid.tolist()}
    for name in ("id", "duration", "speaker", "label", "text"):
        if name in view.columns:
            columns[name] = to_python(view.column(name, indices), view.field(name))
    examples = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    return {"step": number, "epoch": schedule.epoch_of(number), "examples": examples}
