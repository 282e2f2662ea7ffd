import itertools
import time

import grain
import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from orbax.checkpoint import v1 as ocp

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


def test_a_transform_may_give_a_scalar_or_its_own_micro_batches(corpus):
    def transform(batch, keys):
        return {"rows": batch["valid"].sum(), "index": batch["index"].reshape(2, -1)}

    loader = gs.Loader(corpus, gs.Fixed(8))
    for plain, made in zip(loader, JaxLoader(loader, transform=transform), strict=True):
        assert made["rows"] == plain["valid"].sum() and made["index"].ravel().tolist() == plain["index"].tolist()
        assert {shard.data.shape for shard in made["index"].addressable_shards} == {(2, 1)}


def test_micro_batches_have_one_shape_and_sum_to_the_batch_s_gradient(corpus):
    def summed_loss(weight, batch):
        return ((batch["audio"][:, 0] * weight - batch["label"]) ** 2 * batch["valid"]).sum()

    @jax.jit
    def accumulated(batch):
        return jax.lax.map(lambda part: jax.grad(summed_loss)(0.5, part), batch).sum()

    loader = gs.Loader(corpus, gs.Buckets(50, shapes=2), FIELDS)
    for plain, made in zip(loader, JaxLoader(loader, micro_batches=3), strict=True):
        assert made["audio"].shape == (3, -(-len(plain["valid"]) // 12) * 4, plain["audio"].shape[1])
        audio, labels = plain["audio"][plain["valid"], 0], plain["label"][plain["valid"]]
        assert accumulated(made) == pytest.approx((2 * (audio * 0.5 - labels) * audio).sum(), abs=1e-5)


def test_the_largest_buckets_fill_the_memory_that_is_given(corpus):
    planned = gs.Loader(corpus, gs.Buckets(6, shapes=2))
    found = JaxLoader(planned).largest_buckets(lambda batch: 2 * batch["audio"], memory=800_000)
    widths = [spec["audio"].shape[1] for spec in planned.specs()]
    assert found.rows == tuple(4 * (800_000 // (2 * 4 * width)) for width in widths)  # float32, in and out


def test_grain_s_workers_and_element_spec(corpus):
    loader = gs.Loader(corpus, gs.Buckets(25, shapes=2), FIELDS)
    assert_same_batches(loader.mp_prefetch(grain.MultiprocessingOptions(num_workers=2)), loader)
    assert grain.experimental.get_element_spec(loader)["audio"].shape == (None, None)
    assert grain.experimental.get_element_spec(gs.Loader(corpus.crop(0.05), gs.Fixed(4)))["audio"].shape == (4, 400)


@pytest.mark.parametrize("is_released_layout", [False, True])
def test_orbax_saves_a_mapped_loader_once_for_all_processes(corpus, tmp_path, is_released_layout):
    loader = gs.Loader(corpus, gs.Fixed(8)).map(lambda batch: {"index": batch["index"]})
    saved, resumed = iter(loader), iter(loader)
    next(saved)
    ocp.save_checkpointables(tmp_path / "step", {"data": saved})
    (file,) = (tmp_path / "step/data").iterdir()
    assert file.name == "state.json"
    if is_released_layout:
        file.rename(file.with_name("process_0-of-2.json"))
    ocp.load_checkpointables(tmp_path / "step", {"data": resumed})
    assert_same_batches(resumed, saved)


def test_filler_for_micro_batches_gets_a_warning(corpus, recwarn):
    JaxLoader(gs.Loader(corpus, gs.Fixed(8)), micro_batches=2)
    assert not recwarn
    with pytest.warns(UserWarning, match="50% of the rows are filler.*rows_multiple=8"):
        JaxLoader(gs.Loader(corpus, gs.Fixed(4)), micro_batches=2)
