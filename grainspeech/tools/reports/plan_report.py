"""What a plan will do."""

import math
from typing import Any

import numpy as np

from grainspeech.base.keyed import Permutation, make_key
from grainspeech.batching.base import PlanInput
from grainspeech.batching.listing.list_plan import ListPlan
from grainspeech.batching.mix_plan import MixPlan
from grainspeech.corpus.views.view import View
from grainspeech.loading.assembly import Assembly, Request
from grainspeech.loading.batches import Batches
from grainspeech.loading.schedule import ENDLESS, Schedule
from grainspeech.store.block_reader import never_cancelled
from grainspeech.store.column_types import to_python
from grainspeech.transforms.base import with_members
from grainspeech.transforms.simple import Trim

_SAMPLED_ROWS = 20_000


def describe_plan(schedule: Schedule) -> dict[str, Any]:
    """For the first epoch. Padding is the share of the longest field's arrays that is not an example's own."""
    batches = schedule.batches
    examples, plan, view = batches.examples, batches.plan, batches.view
    rows = sum(steps * shape.rows for shape, steps in plan.steps_by_shape.items())
    padded = sum(steps * shape.rows * shape.length for shape, steps in plan.steps_by_shape.items())
    valid, samples = (len(view), float(examples.lengths @ examples.counts)) if plan.is_a_cover else (rows, None)
    report: dict[str, Any] = {}
    if isinstance(plan, ListPlan):
        valid, samples, rows, padded = plan.totals()
    elif isinstance(plan, MixPlan) and (weighting := view.weighting):
        samples = float(plan.totals(plan.steps)[1].sum()) if plan.is_static else None
        report["mix"] = _describe_mix(
            weighting.parts, plan, schedule.first_step(1) if schedule.stop == ENDLESS else schedule.stop, examples
        )
    filled, is_estimate = _filled_share(batches)
    shapes = [
        {"rows": shape.rows, **_lengths(shape.length, examples), "steps": steps}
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
        "padding": samples and 1 - samples * filled / padded,
        "padding_is_estimate": is_estimate,
        "unknown_tokens": {
            key: field.unknown_share for key, field in batches.binding.bound.items() if hasattr(field, "unknown_share")
        },
        **report,
    }


def _lengths(length: int, examples: PlanInput) -> dict[str, float]:
    return (
        {"samples": length, "seconds": length / examples.sample_rate}
        if examples.unit == "seconds"
        else {examples.unit: length}
    )


def _filled_share(batches: Batches) -> tuple[float, bool]:
    """How much of its planned length a row really has, by the first epoch's own draws; and whether that is a guess."""
    placement = batches.binding.planned_placement()
    measure = batches.measure
    if measure.array:
        return measure.unrounded_share, batches.binding.specs[measure.array].lengths is None
    shown, planned, count = 0.0, 0.0, 0
    steps = Permutation(batches.plan.steps, make_key("report")).take(np.arange(min(batches.plan.steps, _SAMPLED_ROWS)))
    for step in steps.tolist():
        _, (indices, draws, valid, _) = batches.plan.batch(0, step).examples()
        request = Request(indices[valid], draws[valid], np.arange(valid.sum()), None, 0, never_cancelled)
        assembly = Assembly(batches.binding, batches.seed, request)
        if placement.shown_seconds:
            shown += placement.shown_seconds(assembly.rows).sum()
        else:
            shown += np.minimum(batches.view.durations(request.indices), placement.most_seconds).sum()
        planned += measure.lengths(request.indices).sum() / measure.rate
        if (count := count + len(indices)) >= _SAMPLED_ROWS:
            break
    placements = (spec.placement for spec in batches.binding.specs.values() if spec.placement.content)
    is_unknown = any(isinstance(step, Trim) for one in placements for _, step in with_members(one.transforms))
    if math.isclose(shown, planned, rel_tol=1e-9):
        return 1.0, is_unknown
    return shown / planned, is_unknown or count >= _SAMPLED_ROWS or isinstance(batches.plan, MixPlan)


def _describe_mix(parts: list[View], plan: MixPlan, steps: int, examples: PlanInput) -> dict[str, Any]:
    """What the whole run draws from each corpus, or one epoch if the run has no end."""
    rows, samples = plan.totals(steps)
    corpora = [
        {
            "path": str(part.stores),
            "examples": len(part),
            "hours": part.seconds() / 3600,
            "rows_drawn": count,
            "hours_drawn": (
                length / examples.sample_rate
                if examples.unit == "seconds"
                else count * part.seconds() / max(len(part), 1)
            )
            / 3600,
            "passes": count / max(len(part), 1),
        }
        for part, count, length in zip(parts, rows.tolist(), samples.tolist(), strict=True)
    ]
    return {"steps": steps, "corpora": corpora}


def describe_step(schedule: Schedule, number: int) -> dict[str, Any]:
    """The examples of one global batch, counting steps from 0 as a state's `step` does."""
    view = schedule.batches.view
    step = schedule.batches.step(number)
    numbers, (indices, _, valid, _) = step.batch.examples()
    columns = {"row": numbers.tolist(), "index": indices.tolist(), "valid": valid.tolist()}
    for name in ("id", "duration", "speaker", "label", "text"):
        if name in view.columns:
            columns[name] = to_python(view.column(name, indices), view.columns[name])
    examples = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    return {"step": number, "epoch": schedule.epoch_of(number), "examples": examples}
