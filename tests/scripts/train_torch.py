"""A DDP training run under torchrun: CORPUS FOLDER. With DIE_AT, the last rank is killed at that step."""

import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as distributed

import grainspeech as gs
from grainspeech.torch import TorchLoader

corpus, saved = gs.Corpus(sys.argv[1]), Path(sys.argv[2]) / "saved"
distributed.init_process_group("gloo")
rank, ranks = distributed.get_rank(), distributed.get_world_size()
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.05)
loader = TorchLoader(
    gs.Loader(corpus, gs.Buckets(40, shapes=2), [gs.Audio(transforms=[gs.transforms.Gain()]), gs.Label()])
)
first = 0
if saved.exists():
    checkpoint = torch.load(saved)
    model.load_state_dict(checkpoint["model"])
    loader.load_state_dict(checkpoint["data"])
    first = checkpoint["epoch"]


def say(*words):
    if rank == 0:
        print(*words, flush=True)


def gathered(batch):
    parts = [None] * ranks
    distributed.all_gather_object(parts, batch["index"][batch["valid"]].tolist())
    return [row for part in parts for row in part]


for epoch in range(first, 2):
    loader.set_epoch(epoch)
    for batch in loader:
        rows, errors = gathered(batch), model(batch["audio"][:, :4])[:, 0] - batch["label"]
        optimizer.zero_grad()
        ((errors**2 * batch["valid"]).sum() * ranks / len(rows)).backward()  # DDP averages over the ranks
        optimizer.step()
        state = loader.state_dict()
        say("step", state["step"], *rows)
        if state["step"] == 3 and "DIE_AT" in os.environ and rank == 0:
            torch.save({"model": model.state_dict(), "data": state, "epoch": epoch}, saved)
        if str(state["step"]) == os.environ.get("DIE_AT") and rank == ranks - 1:
            os.kill(os.getpid(), signal.SIGKILL)
say("weights", *model.module.weight[0].tolist())
say(
    "counted",
    sum(
        row + 1 for batch in TorchLoader(gs.Loader(corpus, gs.Fixed(59), [], shuffle=False)) for row in gathered(batch)
    ),
)
distributed.destroy_process_group()
