"""The main job on 3,000 real recordings."""

import numpy as np
import pytest
import soundfile

import grainspeech as gs
from helpers import ROOT, pcm, run_python, write_jsonl, write_tar


@pytest.mark.parametrize("tarred", [False, True])
def test_every_sample_arrives_and_every_example_once_an_epoch(real_data, here, tarred):
    paths = sorted((real_data("fsdd") / "recordings").glob("*.wav"))
    signals = {path.stem: soundfile.read(path, dtype="int16")[0] for path in paths}
    rows = [
        {"audio_filepath": str(path), "duration": round(len(signals[path.stem]) / 8000, 3), "label": int(path.name[0])}
        for path in paths
    ]
    if tarred:
        for shard in range(4):
            write_tar(f"audio_{shard}.tar.gz", {path.name: path.read_bytes() for path in paths[shard::4]}, "w:gz")
        rows = [{**row, "audio_filepath": paths[i].name, "shard_id": i % 4} for i, row in enumerate(rows)]
    manifest = write_jsonl("tarred_audio_manifest.json" if tarred else "fsdd.jsonl", rows)
    run_python(ROOT / "converters" / ("tar_shards.py" if tarred else "manifest.py"), manifest, "corpus")

    corpus = gs.Corpus("corpus")
    loader = gs.Loader(corpus, gs.Buckets(seconds=60), [gs.Audio(), gs.Label()], epochs=2)
    ids, seen = corpus.column("id"), [[], []]
    for step, batch in enumerate(loader):
        for row in np.flatnonzero(batch["valid"]):
            name, length = ids[batch["index"][row]], batch["audio_lengths"][row]
            assert np.array_equal(pcm(batch["audio"][row, :length]), signals[name])
            assert not batch["audio"][row, length:].any() and batch["label"][row] == int(name[0])
            seen[step // loader.steps_per_epoch].append(name)
    assert sorted(seen[0]) == sorted(seen[1]) == sorted(signals) and len(signals) == 3000
    assert seen[0] != seen[1]
