"""Under torchrun: prints each example's length, as gathered from all ranks in each of three epochs."""

import json
import os
import sys

import torch

import grainspeech as gs
from grainspeech.torch import TorchLoader

folder, device = sys.argv[1:]
if device == "cuda":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.distributed.init_process_group("nccl" if device == "cuda" else "gloo")
batches = TorchLoader(gs.Loader(gs.Corpus(folder), gs.Buckets(30)), device)
epochs = [gs.gather((batch, batch["audio_lengths"]) for batch in batches)[1].tolist() for _ in range(3)]
if torch.distributed.get_rank() == 0:
    print(json.dumps(epochs))
torch.distributed.destroy_process_group()
