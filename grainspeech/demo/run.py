"""The whole job on a small scale: convert, train, stop, resume."""

import itertools
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xxhash

import grainspeech as gs
from grainspeech.demo import model
from grainspeech.demo.vowels import write_vowels
from grainspeech.jax import JaxLoader
from grainspeech.loader import schedule_of
from grainspeech.tools.reports.plan_report import describe_plan
from grainspeech.tools.reports.speed import measure_speed

_CLIPS = 800
_EPOCHS = 6


def run_demo(folder: Path, say: Callable[[str], None]) -> dict[str, Any]:
    say(f"Synthesising {_CLIPS} sung vowels and converting them.")
    say(str(gs.convert(write_vowels(folder, _CLIPS), folder / "corpus")))
    train, test = gs.Corpus(folder / "corpus").split((0.8, 0.2), by="speaker")

    def make_loader(epochs: int | None = _EPOCHS) -> gs.Loader:
        return gs.Loader(train, gs.Buckets(seconds=30, shapes=4), [gs.Audio(), gs.Label("label")], epochs=epochs)

    loader = make_loader()
    device = jax.device_put(0, jax.devices()[0]).sharding
    weights = jax.device_put(model.initial_weights(loader.fields["label"].num_classes), device)
    compilations, seen = 0, []

    @jax.jit
    def step(weights: jax.Array, batch: model.Batch) -> jax.Array:
        nonlocal compilations
        compilations += 1  # this body runs only when JAX traces it to compile
        return model.train_step(weights, batch)

    batches = iter(JaxLoader(loader, device))
    for batch in itertools.islice(batches, len(loader) // 2 + 3):
        weights = step(weights, batch)
        seen.append(_digest(batch))
    (folder / "state.json").write_text(json.dumps(batches.get_state()))
    batches.close()
    say(f"Trained for {len(seen)} of {len(loader)} steps. Saved the state; resuming with a new loader.")

    batches = iter(JaxLoader(make_loader(), device))
    batches.set_state(json.loads((folder / "state.json").read_text()))
    for batch in batches:
        weights = step(weights, batch)
        seen.append(_digest(batch))

    fields = [gs.Audio(), gs.Label("label", vocabulary=loader.fields["label"].vocabulary)]
    held_out = JaxLoader(gs.Loader(test, gs.Fixed(size=64), fields, shuffle=False), device)
    count_correct = jax.jit(model.count_correct)
    return {
        "resumed_batches_match": seen == [_digest(batch) for batch in make_loader()],
        "accuracy": sum(int(count_correct(weights, batch)) for batch in held_out) / len(test),
        "audio_seconds_per_second": measure_speed(make_loader(epochs=None), 1.0)["audio_seconds_per_second"],
        "padding": describe_plan(schedule_of(loader))["padding"],
        "compilations": compilations,
        "shapes": len(loader.specs()),
        "steps": len(seen),
    }


def _digest(batch: Mapping[str, Any]) -> int:
    return xxhash.xxh3_64_intdigest(b"".join(np.asarray(batch[key]).tobytes() for key in sorted(batch)))
