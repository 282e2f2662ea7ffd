import itertools
import time

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import grainspeech as gs
from grainspeech.jax import JaxLoader
from helpers import assert_same_batches, refused

FIELDS = [gs.Audio(), gs.Label()]


def on_mesh(*spec):
    return NamedSharding(Mesh(np.array(jax.devices()).reshape(2, 2), ("data", "model")), PartitionSpec(*spec))


@pytest.mark.parametrize(
    ("spec", "parts"), [(None, 4), (("data",), 2), (("model", None), 2), ((("model", "data"),), 4), ((), 1)]
)
def test_global_arrays_are_the_batch_and_the_filler_that_divides_it(corpus, spec, parts):
    loader = gs.Loader(corpus, gs.Buckets(25), FIELDS)
    on_devices = JaxLoader(loader, None if spec is None else on_mesh(*spec))
    specs = [
        {key: (spec.shape, spec.dtype, spec.sharding) for key, spec in batch.items()} for batch in on_devices.specs()
    ]
    for plain, placed in zip(loader, on_devices, strict=True):
        rows = len(plain["valid"])
        assert {key: (array.shape, array.dtype, array.sharding) for key, array in placed.items()} in specs
        assert {len(shard.data) for shard in placed["audio"].addressable_shards} == {-(-rows // parts)}
        assert_same_batches([{key: np.asarray(array)[:rows] for key, array in placed.items()}], [plain])
        assert not np.asarray(placed["valid"])[rows:].any() and np.asarray(placed["audio_lengths"]).all()


def test_a_jitted_step_compiles_once_for_each_shape(corpus):
    traced = []

    @jax.jit
    def step(batch):
        traced.append(batch["audio"].shape)
        return batch["valid"].sum()

    loader = JaxLoader(gs.Loader(corpus, gs.Buckets(25, shapes=3), FIELDS, epochs=3))
    assert sum(int(step(batch)) for batch in loader) == 180
    assert len(traced) == len(loader.specs()) == 3


def test_state_counts_batches_handed_out(corpus):
    loader = gs.Loader(corpus, gs.Fixed(4), prefetch=8)
    batches = iter(JaxLoader(loader))
    list(itertools.islice(batches, 3))
    assert batches.get_state()["step"] == 3
    plain = iter(loader)
    plain.set_state(batches.get_state())
    assert_same_batches(batches, plain)


def test_in_one_process_a_given_shard_is_kept(corpus):
    loader = gs.Loader(corpus, gs.Fixed(8), shard=(1, 2))
    assert_same_batches(JaxLoader(loader), loader)


def test_only_rows_may_be_split(corpus):
    with refused("only the rows"):
        JaxLoader(gs.Loader(corpus, gs.Fixed(4)), on_mesh("data", "model"))


def test_a_transform_s_keys_do_not_depend_on_the_mesh_and_steps_compile_ahead(corpus):
    def transform(batch, keys):
        return {"valid": batch["valid"], "drawn": jax.vmap(jax.random.uniform)(keys) + batch["audio"][:, 0]}

    def step(total, batch):
        traces.append(batch["valid"].shape)
        return total + (batch["drawn"] * batch["valid"]).sum()

    loader, found = gs.Loader(corpus, gs.Buckets(30, shapes=3), epochs=2), []
    for sharding in (None, jax.sharding.SingleDeviceSharding(jax.devices()[1])):
        batches, traces = JaxLoader(loader, sharding, transform=transform), []
        total = jax.device_put(np.float32(0), batches.replicated)
        compiled = batches.compile(step, total)
        assert len(traces) == len(batches.specs())
        for batch in batches:
            total = compiled(total, batch)
        found.append(np.concatenate([np.asarray(batch["drawn"])[np.asarray(batch["valid"])] for batch in batches]))
        assert len(traces) == len(batches.specs()) and total == pytest.approx(found[-1].sum(), rel=1e-4)
    assert np.array_equal(*found) and len(set(found[0])) == 120


def test_timings_tell_a_slow_loader_from_a_slow_loop(corpus):
    slow = gs.transforms.Custom(lambda audio, rate, generator: time.sleep(0.002) or audio)
    loader = gs.Loader(corpus, gs.Fixed(10), [gs.Audio(transforms=[slow]), gs.Label()], threads=0)
    for _ in JaxLoader(loader):
        time.sleep(0.01)
    found = loader.timings(reset=True)
    assert found["batches"] == 6 and found["waited_seconds"] >= 0.1 and found["work_seconds"]["audio"] >= 0.12
    assert 0 < found["waited_share"] <= found["waited_seconds"] / (found["waited_seconds"] + 0.05)
    assert found["work_seconds"].keys() == {"plan", "audio", "label", "transfer"} and not loader.timings()["batches"]
