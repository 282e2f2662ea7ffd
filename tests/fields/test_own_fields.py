"""`Computed`, subclasses of `Field`, and functions of whole batches."""

import dataclasses
import threading

import numpy as np
import pytest

import grainspeech as gs
from grainspeech.jax import JaxLoader
from grainspeech.torch import TorchLoader
from helpers import assert_same_batches, check_guarantees, one_batch, pcm, refused, write


def count_to_snr(example, rng):
    return np.arange(int(example["snr"]) + 1)


def roll(example, rng):
    return rng.integers(2**24)


@dataclasses.dataclass(frozen=True)
class Countdown(gs.Field):
    """Two arrays, of a length that is known beforehand."""

    extra: int = 0

    def specs(self, examples):
        def lengths(indices):
            return np.array(examples.corpus.column("snr", indices)).astype(int) + 1 + self.extra

        return {"down": gs.Spec((None,), "int32", lengths=lengths), "even": gs.Spec((None,), "bool", like="down")}

    def load(self, rows):
        down = [np.arange(int(snr) + self.extra, -1, -1) for snr in rows.column("snr")]
        return {"down": down, "even": [values % 2 == 0 for values in down]}


def test_a_computed_array_is_padded_and_has_lengths(clips, corpus):
    field = gs.Computed("tag", count_to_snr, (None,), "int32", max_length=64, pad_value=-100)
    for batch in check_guarantees(corpus, gs.Fixed(7), [field]):
        assert batch["tag"].shape[1] == 64 and batch["tag"].dtype == np.int32
        for index, tag, length in zip(batch["index"], batch["tag"], batch["tag_lengths"], strict=True):
            assert tag.tolist() == [*range(index // 2 + 1), *[-100] * (63 - index // 2)] and length == index // 2 + 1


def test_a_function_sees_the_audio_that_the_batch_shows(clips, corpus):
    first = gs.Computed("first", lambda example, rng: example["audio"][:3], (3,))
    batch = one_batch(corpus.crop(0.02), gs.Audio(), first)
    np.testing.assert_array_equal(batch["first"], batch["audio"][:, :3])
    np.testing.assert_array_equal(pcm(one_batch(corpus, first)["first"]), [signal[:3] for signal in clips.signals])


def test_randomness_is_keyed_by_seed_epoch_example_and_name(corpus):
    fields = [gs.Computed(name, roll, dtype="int32") for name in ("one", "two")]

    def rolls(batching, seed=0):
        batches = check_guarantees(corpus, batching, fields, seed=seed)
        rows = [
            (step >= len(batches) // 2, batch, row)
            for step, batch in enumerate(batches)
            for row in np.flatnonzero(batch["valid"])
        ]
        return {
            (epoch, batch["index"][row], name): batch[name][row]
            for epoch, batch, row in rows
            for name in ("one", "two")
        }

    fixed = rolls(gs.Fixed(7))
    assert fixed == rolls(gs.Buckets(20)) and len({*fixed.values(), *rolls(gs.Fixed(7), seed=1).values()}) == 480


@pytest.mark.parametrize("field", [Countdown(), gs.Computed("down", count_to_snr, (None,), "int32")])
def test_examples_are_bucketed_budgeted_and_packed_by_its_length(corpus, field):
    batches = check_guarantees(corpus, gs.Fixed(10, shapes=6), [field])
    assert {batch["down"].shape[1] for batch in batches} == {5, 10, 15, 20, 25, 30}
    assert max(batch["down"].size for batch in check_guarantees(corpus, gs.Buckets(tokens=100), [field])) <= 100
    for batch in check_guarantees(corpus, gs.Packed(tokens=64, rows=2), [field]):
        for row, segment in np.argwhere(batch["valid"]):
            at = batch["down_segment_ids"][row] == segment + 1
            assert sorted(batch["down"][row, at]) == list(range(batch["index"][row, segment] // 2 + 1))
            assert "even" not in batch or (batch["even"][row, at] == (batch["down"][row, at] % 2 == 0)).all()


def test_options_functions_and_data_are_in_the_fingerprint(corpus):
    def loader(field, view=corpus):
        return iter(gs.Loader(view, gs.Fixed(4), [field]))

    for field, other in [
        (Countdown(), Countdown(1)),
        (gs.Computed("x", roll), gs.Computed("x", lambda example, rng: 0)),
    ]:
        loader(field).set_state(loader(field).get_state())
        with refused("fields"):
            loader(other).set_state(loader(field).get_state())
    one, other = (corpus.with_column("score", [value] * 60) for value in (1, 2))
    with refused("score|selection"):
        loader(Countdown(), other).set_state(loader(Countdown(), one).get_state())


def test_a_config_names_a_subclass_and_a_function(clips, corpus, here):
    write(
        "c.yaml", "batching: {fixed: {size: 4}}\nfields: [countdown: {extra: 2}, computed: {name: x, function: dice}]"
    )
    configured = gs.Loader.from_config("c.yaml", corpus=clips.corpus, functions={"dice": roll})
    assert_same_batches(configured, gs.Loader(corpus, gs.Fixed(4), [Countdown(2), gs.Computed("x", roll)]))
    with refused("no function 'dice'"):
        gs.Loader.from_config("c.yaml", corpus=clips.corpus)
    with refused("extra is 'many'"):
        Countdown("many")


@pytest.mark.parametrize(
    ("wrong", "options", "cause"),
    [
        (lambda: 1 / 0, {}, "ZeroDivisionError"),
        (lambda: {}["lost"], {}, "lost"),
        (lambda: [1, 2], {}, r"shape \(2,\)"),
        (lambda: 0.5, {"dtype": "int32"}, "0.5"),
        (lambda: 300, {"dtype": "uint8"}, "300"),
        (lambda: "text", {}, "text|numbers"),
        (lambda: None, {}, "None|numbers"),
        (lambda: [1] * 9, {"shape": (None,), "max_length": 8}, "max_length"),
    ],
)
def test_a_fault_names_its_example(corpus, wrong, options, cause):
    good = [1] if "shape" in options else 1
    field = gs.Computed("x", lambda example, rng: wrong() if example["id"] == "clip17" else good, **options)
    with refused("'clip17'", cause):
        list(gs.Loader(corpus, gs.Fixed(8), [field]))


def test_a_subclass_s_exception_names_its_example_and_keeps_its_cause(corpus):
    class Fussy(gs.Field):
        def specs(self, examples):
            return {"x": gs.Spec()}

        def load(self, rows):
            return {"x": [1 / (snr - 4) for snr in rows.column("snr")]}

    with refused("Fussy", "'clip8'") as caught:
        list(gs.Loader(corpus, gs.Fixed(8), [Fussy()]))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_a_field_reads_another_s_array_in_any_order(corpus):
    class Energy(gs.Field):
        def specs(self, examples):
            return {"energy": gs.Spec((None,), like="audio")}

        def load(self, rows):
            return {"energy": rows.output("audio") ** 2}

    for batch in check_guarantees(corpus, gs.Packed(8, 2), [Energy(), gs.Audio()]):
        np.testing.assert_array_equal(batch["energy"], batch["audio"] ** 2)


@pytest.mark.parametrize("adapter", [JaxLoader, TorchLoader])
def test_adapters_run_maps_on_their_threads_and_resume(corpus, adapter):
    threads = set()

    def double(batch):
        threads.add(threading.current_thread())
        return {"twice": 2 * batch["audio"], "index": batch["index"]}

    def mapped():
        loader = gs.Loader(corpus.crop(0.05), gs.Fixed(8), threads=2)
        return loader.map(double).random_map(
            lambda batch, rng: batch | {"dice": rng.integers(99, size=8, dtype=np.int32)}
        )

    plain, adapted = list(gs.Loader(corpus.crop(0.05), gs.Fixed(8))), adapter(mapped())
    batches = iter(adapted)
    made = [next(batches) for _ in range(3)]
    state = batches.get_state() if adapter is JaxLoader else adapted.state_dict()
    made += list(batches)
    assert threading.main_thread() not in threads and len({tuple(batch["dice"].tolist()) for batch in made}) == 8
    assert_same_batches(
        [{"twice": batch["twice"]} for batch in made], [{"twice": 2 * batch["audio"]} for batch in plain]
    )
    assert_same_batches(made, mapped())
    resumed = adapter(mapped())
    if adapter is JaxLoader:
        (resumed := iter(resumed)).set_state(state)
    else:
        resumed.load_state_dict(state)
    assert_same_batches(resumed, made[3:])


def test_jax_knows_the_shapes_of_a_mapped_loader(corpus):
    loader = JaxLoader(gs.Loader(corpus, gs.Buckets(30, shapes=2)).map(lambda batch: {"half": batch["audio"][:, ::2]}))
    assert {spec["half"].shape for spec in loader.specs()} == {batch["half"].shape for batch in loader}
