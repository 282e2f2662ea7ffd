"""One process of a training run: RANK PROCESSES PORT CORPUS FOLDER. With DIE_AT, the last is killed at that step."""

import os
import signal
import sys
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from orbax.checkpoint import v1 as ocp

import grainspeech as gs
from grainspeech.features import Fbank, Normalize, SpecAugment
from grainspeech.jax import JaxLoader

rank, processes, port, corpus, folder = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], sys.argv[4], Path(sys.argv[5])
address = f"127.0.0.1:{port}"
jax.distributed.initialize(
    address, processes, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
)
# The model axis runs across the processes of a run of two, so that those hold the same rows.
devices = np.array(jax.devices()).reshape(2, -1).T if processes == 2 else np.array(jax.devices())[:, None]
sharding = NamedSharding(Mesh(devices, ("data", "model")), PartitionSpec("data"))


def transform(batch, keys):
    features, frames = Normalize()(*Fbank(sampling_rate=8000, num_filters=4)(batch["audio"], batch["audio_lengths"]))
    return batch | {
        "audio": (SpecAugment(features_mask_size=2)(features, frames, keys)[0] ** 2).sum(1) / frames[:, None]
    }


def train(weights, batch):
    def loss(weights):
        return ((batch["audio"] @ weights - batch["label"]) ** 2 * batch["valid"]).sum() / batch["valid"].sum()

    rows = jax.lax.with_sharding_constraint(jax.numpy.where(batch["valid"], batch["index"], -1), batches.replicated)
    return jax.lax.with_sharding_constraint(weights - 0.05 * jax.grad(loss)(weights), batches.replicated), rows


fields = [gs.Audio(dtype="int16"), gs.Label()]
batches = JaxLoader(
    gs.Loader(gs.Corpus(corpus), gs.Buckets(40, shapes=2), fields, epochs=2), sharding, transform=transform
)
weights, iterator = jax.device_put(np.zeros(4, np.float32), batches.replicated), iter(batches)
if (folder / "saved").exists():
    abstract = {"weights": jax.ShapeDtypeStruct(weights.shape, weights.dtype, sharding=batches.replicated)}
    weights = ocp.load_checkpointables(folder / "saved", {"model": abstract, "data": iterator})["model"]["weights"]
step = batches.compile(train, weights)
for batch in iterator:
    weights, rows = step(weights, batch)
    number = iterator.get_state()["step"]
    print("step", number, *(row for row in np.asarray(rows) if row >= 0), flush=True)
    if number == 3 and "DIE_AT" in os.environ:
        ocp.save_checkpointables(folder / "saved", {"model": {"weights": weights}, "data": iterator})
    if str(number) == os.environ.get("DIE_AT") and rank == processes - 1:
        os.kill(os.getpid(), signal.SIGKILL)
print("weights", *np.asarray(weights))
held_out = [gs.Loader(gs.Corpus(corpus), gs.Fixed(59), [], shard=shard) for shard in (None, (rank, processes))]
for evaluation in (JaxLoader(held_out[0]), held_out[1]):  # global arrays, and then each host's own
    index, outputs = gs.gather((batch, batch["index"] + 1) for batch in evaluation)
    assert index.tolist() == list(range(60)) and (outputs == index + 1).all()
print("counted", outputs.sum())
