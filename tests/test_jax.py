import itertools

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
