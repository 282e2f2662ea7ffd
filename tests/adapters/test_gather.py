import numpy as np
import pytest
import torch

import grainspeech as gs
from grainspeech.jax import JaxLoader
from grainspeech.torch import TorchLoader
from helpers import pcm, refused


@pytest.mark.parametrize("adapt", [iter, JaxLoader, TorchLoader])
def test_outputs_come_once_for_each_example_in_corpus_order(clips, corpus, adapt):
    def outputs(batch):
        ids = corpus.column("id", np.asarray(batch["index"]))
        return {"audio": batch["audio"], "more": (ids, [[7] * len(one) for one in ids])}

    index, found = gs.gather((batch, outputs(batch)) for batch in adapt(gs.Loader(corpus, gs.Buckets(25))))
    assert index.tolist() == list(range(60)) and found["more"][0].tolist() == [f"clip{i}" for i in range(60)]
    assert found["more"][1].sum(axis=1).tolist() == [35] * 10 + [42] * 50
    for row, signal in zip(found["audio"], clips.signals, strict=True):
        assert (pcm(row[: len(signal)]) == signal).all() and not row[len(signal) :].any()


def test_packed_segments_and_bfloat16(corpus):
    batches = TorchLoader(gs.Loader(corpus, gs.Packed(20, 2), [gs.Audio(), gs.Label()]))
    assert gs.gather((batch, batch["label"].to(torch.bfloat16)) for batch in batches)[1].tolist() == [0, 1, 2] * 20


def test_outputs_without_the_batch_s_rows_are_refused(corpus):
    with refused("'loss'", "must start with"):
        gs.gather((batch, {"loss": batch["audio"].sum()}) for batch in gs.Loader(corpus, gs.Fixed(8)))
