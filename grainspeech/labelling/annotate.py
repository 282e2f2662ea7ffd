"""`annotate`: checks what a layer has, runs this rank's share of the rest, and opens the result."""

import inspect
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.fingerprints import bound_arguments, function_name, hash_texts
from grainspeech.base.options import Count, Name, Natural, Positive, checked
from grainspeech.batching.base import Batching
from grainspeech.corpus.corpus import Corpus, unweighted_view
from grainspeech.corpus.views.layers import hash_examples, matching_parts
from grainspeech.corpus.views.selection import Picked
from grainspeech.corpus.views.view import View
from grainspeech.fields.field import Field
from grainspeech.fields.signals.audio import Audio
from grainspeech.labelling.outputs import Kinds, OutputReader
from grainspeech.labelling.publish import publish
from grainspeech.labelling.ranks import launched_rank, wait_for_others
from grainspeech.labelling.runner import Runner
from grainspeech.labelling.work import Work, refuse_other_inputs, refuse_other_settings, warn_of_other_code
from grainspeech.loading.batches import Batches
from grainspeech.loading.binding import Binding
from grainspeech.store.folders import locate
from grainspeech.store.layers import LayerJob, part_folder

_MOST_TASK_STEPS = 256


@checked
def annotate(
    corpus: Corpus,
    function: Callable[[Any], Any],
    batching: Batching,
    fields: Sequence[Field] | None = None,
    *,
    output: str | Path,
    frame_rates: Mapping[Name, Positive] | None = None,
    device: Any = None,
    static: bool = False,
    shard: tuple[Natural, Count] | None = None,
    threads: Natural | None = None,
    progress: bool | None = None,
) -> Any:
    """Calls a function on batches, stores what it returns as a layer, and gives `corpus.with_layer(output)`.

    The corpus is not changed. Every rank makes the same call. That call also continues a job that was killed, on any
    number of ranks, and after an append it does only the new examples.

    Args:
      function: From a batch to a dict with a value for each row under each name. Numbers, text, lists and
        `supervisions` become columns. Arrays of numpy, torch or JAX become arrays, frames first, and
        `<name>_lengths` cuts off their padding.
      batching: As for `Loader`, and so are `fields` and `threads`. It must give each example once.
      output: The layer's folder, which may be in a bucket.
      frame_rates: Frames a second of the arrays that run along time, so that they can follow crops.
      device: The batch is torch tensors on this device, and not numpy arrays.
      static: The batch has one of the batching's few shapes, for a compiled function. What it returns for filler rows
        is dropped. By default there are no filler rows.
      shard: (this process, number of processes), for jobs that neither torchrun nor `jax.distributed` started. They do
        not wait for each other: the last to finish completes the layer, and the others return None.

    >>> def peak(batch):
    ...     return {"peak": np.abs(batch["audio"]).max(axis=1)}
    >>> labelled = gs.annotate(corpus, peak, gs.Buckets(20), output="layers/peak")
    >>> labelled.column("peak", [3]) == [np.abs(corpus[3]["audio"]).max()]
    True
    """
    rank, ranks = shard or launched_rank()
    if rank >= ranks:
        raise GrainspeechError(f"annotate: shard={shard} must be (this process, number of processes), counting from 0.")
    view = unweighted_view(corpus)
    view.require_same_in_every_epoch("annotate")
    fields = [Audio()] if fields is None else fields
    frame_rates = dict(frame_rates or {})
    settings = _settings(function, batching, fields, frame_rates, static)
    layer = locate(output)
    parts = matching_parts(view, layer)
    last = parts[-1] if parts else None
    if last:
        refuse_other_settings(layer, last.info.job.settings, settings)
        warn_of_other_code(layer, last.info.job.code, _hash_code(function))
    if last and last.info.job.stop == len(view):
        job = last.info.job
        if job.corpus == view.stores.fingerprint:  # after an append, every column has a new checksum
            refuse_other_inputs(layer, job.inputs, _inputs(_plan(view, job.first, batching, fields, static)))
        Work(last.folder, job).clean_up()
        return corpus.with_layer(output)

    first = last.info.job.stop if last else 0
    batches = _plan(view, first, batching, fields, static)
    task_steps = _steps_in_a_task(batches.plan.steps)
    job = LayerJob(
        first=first,
        stop=len(view),
        corpus=view.stores.fingerprint,
        view=view.fingerprint,
        examples=hash_examples(view, first, len(view)),
        settings=settings,
        code=_hash_code(function),
        inputs=_inputs(batches),
        tasks=math.ceil(batches.plan.steps / task_steps),
    )
    work = Work(part_folder(layer, len(parts)), job)
    earlier_kinds = last.info.outputs if last else None
    is_launched = (rank, ranks) == launched_rank()
    if progress is None and is_launched and rank:
        progress = False
    try:
        left = work.begin()
        # Whatever is left, a task has one owner, so ranks that start at different times never run the same one.
        own = [task for task in range(rank, job.tasks, ranks) if task in left]
        task_seconds = 0.0
        if own:
            reader = OutputReader(view, frame_rates, _kinds_so_far(work, left) or earlier_kinds)
            runner = Runner(function, batches, reader, work, task_steps, device, static)
            task_seconds = runner.run(own, len(range(rank, job.tasks, ranks)), threads, progress)
        if is_launched:
            wait_for_others(work, rank, task_seconds)
        elif work.tasks_left() and not work.is_published():
            return None
        _publish_once(work, view, earlier_kinds)
    except OSError as error:
        raise GrainspeechError(f"The layer {layer} cannot be written: {error}. What is finished is kept.") from error
    return corpus.with_layer(output)


def _plan(view: View, first: int, batching: Batching, fields: Sequence[Field], static: bool) -> Batches:
    """The batches of the examples from `first` on."""
    examples = view
    if first:
        Binding(view, fields)  # refuses new examples that the function would get at another rate than the old ones
        examples = Picked(view, np.arange(first, len(view)), None)
    batches = Batches(examples, batching, fields, seed=0, shuffle=False, skip_damaged=False)
    if not batches.plan.is_a_cover or any(shape.segments for shape in batches.plan.steps_by_shape):
        raise GrainspeechError(
            f"annotate needs each example once, in a row of its own, which {batching.describe()} does not give. "
            "Use Buckets or Fixed, without drop_last."
        )
    if static:
        batches.require_static_shapes("annotate(static=True)")
    return batches


def _steps_in_a_task(steps: int) -> int:
    """A larger job has both more tasks, for more ranks, and larger ones. The number of ranks never enters it."""
    return min(max(math.isqrt(steps) // 2, 1), _MOST_TASK_STEPS)


def _inputs(batches: Batches) -> str:
    """A hash of the columns and arrays that the fields read, and of the plan that came of them."""
    shapes = repr(list(batches.plan.steps_by_shape.items()))
    return f"<{hash_texts(batches.fingerprint['columns'], batches.fingerprint.get('lengths', ''), shapes)}>"


def _settings(
    function: Any, batching: Batching, fields: Sequence[Field], frame_rates: dict[str, float], static: bool
) -> dict[str, str]:
    functions = [function, *(own for field in fields for own in field.functions())]
    return {
        "function": ", ".join(map(_describe_function, functions)),
        "batching": batching.describe(),
        "fields": ", ".join(field.describe() for field in fields),
        "frame_rates": json.dumps(frame_rates, sort_keys=True),
        "static": str(static),
    }


def _describe_function(function: Any) -> str:
    """Its name, and the numbers and text that are bound to it.

    Its code is left out, so that a function that failed can be mended. So are objects such as models, whose attributes
    differ between ranks and change with use.
    """

    def constants(name: str, value: Any) -> Iterator[str]:
        if isinstance(value, tuple):
            for item in value:
                yield from constants(name, item)
        elif isinstance(value, bool | int | float | str) and not str(value).startswith("cuda"):
            yield f"{name}={value!r}".removeprefix("=")

    listed: list[str] = []
    for name, value in sorted(bound_arguments(function).items()):
        if not name.startswith("__") and not name.endswith(("device", "rank")):
            listed += constants(name, value)
    return f"{function_name(function)}({', '.join(listed)})"


def _hash_code(function: Any) -> str:
    """A hash of its source, or nothing if that is not to be had."""
    function = getattr(function, "func", function)
    try:
        return hash_texts(inspect.getsource(function if hasattr(function, "__name__") else type(function)))
    except (OSError, TypeError):
        return ""


def _kinds_so_far(work: Work, left: set[int]) -> Kinds | None:
    """Those of a finished task's outputs, so that a function that has changed fails at its first batch."""
    finished = set(range(work.job.tasks)) - left
    return work.result(max(finished))["kinds"] if finished else None


def _publish_once(work: Work, view: View, earlier_kinds: Kinds | None) -> None:
    """Ranks that finish together may both publish. The slower one then finds the results gone, and the layer there."""
    if work.is_published():
        return
    try:
        publish(work, view, earlier_kinds)
    except (OSError, GrainspeechError):
        if not work.is_published():
            raise
    work.clean_up()
