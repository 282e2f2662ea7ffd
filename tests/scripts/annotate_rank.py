"""One rank of an `annotate` job: LAUNCHER CORPUS OUTPUT LOG [RANK RANKS PORT]. With DIE_AT, killed at that batch."""

import os
import signal
import sys
import time

import numpy as np

import grainspeech as gs

launcher, corpus, output, log, *place = sys.argv[1:]
if launcher == "jax":
    import jax

    address = f"127.0.0.1:{place[2]}"
    options = {"cluster_detection_method": "deactivate", "coordinator_bind_address": address}
    jax.distributed.initialize(address, int(place[1]), int(place[0]), **options)
calls = []


def label(batch):
    calls.append(None)
    if len(calls) == int(os.environ.get("DIE_AT", 0)):
        time.sleep(0.3)  # so that the other rank gets somewhere too
        os.kill(os.getpid(), signal.SIGKILL)
    with open(log, "a") as file:
        print(*batch["index"], file=file)
    codes = np.rint(batch["audio"][:, ::160] * 32768).astype(np.int16)
    return {"peak": batch["audio"].max(axis=1), "codes": codes, "codes_lengths": -(-batch["audio_lengths"] // 160)}


shard = (int(place[0]), int(place[1])) if launcher == "shard" else None
labelled = gs.annotate(gs.Corpus(corpus), label, gs.Fixed(2), output=output, frame_rates={"codes": 50}, shard=shard)
assert shard or len(labelled.column("peak")) == 60
