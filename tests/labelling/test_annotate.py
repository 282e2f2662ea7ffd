"""`annotate` and `with_layer`, in one process."""

import functools
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import grainspeech as gs
from grainspeech.labelling import publish, ranks
from grainspeech.labelling.outputs import column_type
from grainspeech.store.column_types import merge_types, type_of
from helpers import (
    RATE,
    assert_same_batches,
    check_guarantees,
    noise,
    one_batch,
    refused,
    tree_bytes,
    write_jsonl,
    write_wav,
    written,
)

pytestmark = pytest.mark.usefixtures("here")
HOP = RATE // 50


def label(batch):
    """Of each example: its first sample, as a number and as text, and every 160th as a padded array."""
    first = np.rint(np.asarray(batch["audio"])[:, 0] * 32768).astype(int)
    codes = np.rint(np.asarray(batch["audio"])[:, ::HOP] * 32768).astype(np.int16)
    lengths = -(-np.asarray(batch["audio_lengths"]) // HOP)
    return {"first": first, "text": [f"is {value}" for value in first], "codes": codes, "codes_lengths": lengths}


def labelled(corpus, function=label, output="layer", batching=None, **options):
    options = {"frame_rates": {"codes": 50}} | options
    return gs.annotate(corpus, function, batching or gs.Buckets(12), output=output, **options)


def columns(corpus, function, output="layer", **options):
    return gs.annotate(corpus, function, gs.Fixed(4), output=output, **options)


def assert_labels(corpus):
    assert len(corpus)
    for example in corpus:
        samples = np.rint(example["audio"] * 32768).astype(np.int16)
        assert (example["first"], example["text"]) == (samples[0], f"is {samples[0]}")
        np.testing.assert_array_equal(example["codes"], samples[::HOP], strict=True)


def test_each_example_gets_its_own_results_and_the_corpus_is_untouched(corpus, clips, monkeypatch):
    monkeypatch.setattr(publish, "GROUP_ROWS", 16)
    before = tree_bytes(clips.corpus)
    seen = []

    def watched(batch):
        assert batch["valid"].all() and batch["audio"].shape[1] == batch["audio_lengths"].max()
        seen.extend(batch["index"])
        return label(batch)

    assert_labels(labelled(corpus, watched))
    assert_labels(labelled(corpus, watched))
    assert sorted(seen) == list(range(60))
    assert tree_bytes(clips.corpus) == before
    assert gs.verify("layer")["ok"] and not list(Path("layer").glob(".*"))
    assert "codes_lengths" not in corpus.with_layer("layer").columns


def test_a_layer_loads_like_stored_columns_and_arrays(corpus):
    view = labelled(corpus[5:25])
    check_guarantees(view.filter(where="first > 0"), gs.Buckets(12), [gs.Array("codes"), gs.Tokens()])
    batch = one_batch(view.filter(min_duration=1).crop(0.5), gs.Audio(), gs.Array("codes"))
    np.testing.assert_array_equal(batch["codes"], batch["audio"][:, ::HOP] * 32768)
    assert_labels(pickle.loads(pickle.dumps(view)))
    assert_labels(gs.Corpus([view[:2], view[4:6]]))
    assert_labels(view.write("copy", workers=1))


def test_a_view_file_and_a_config_find_the_layer(corpus, clips):
    view = labelled(corpus)
    view[:5].save("five.view")
    config = {"corpus": {"path": str(clips.corpus), "with_layer": "layer"}, "batching": {"fixed": {"size": 8}}}
    assert_labels(gs.Loader.from_config(config).corpus[:3])
    columns(corpus, lambda batch: {"first": batch["index"]}, output="other")
    shutil.move("layer", "moved")
    assert_labels(gs.load_view("five.view", folders=["other", "moved"]))


def test_a_mix_keeps_its_weights(corpus):
    mix = labelled(gs.Mix([corpus[:4], corpus[10:14]], [3, 1]))
    assert_labels(mix)
    assert one_batch(gs.Corpus([mix]), gs.Array("codes"))["valid"].all()
    assert gs.Loader(mix, gs.Fixed(256), []).batches[0]["corpus"].tolist().count(0) == 192


def test_a_jitted_function_sees_only_the_planned_shapes(corpus):
    import jax

    shapes = []

    @jax.jit
    def codes(batch):
        shapes.append(batch["audio"].shape)
        values = (batch["audio"][:, ::HOP] * 32768).astype("int16")
        return {"codes": values, "codes_lengths": -(-batch["audio_lengths"] // HOP), "first": values[:, 0]}

    view = labelled(corpus, codes, batching=gs.Buckets(30, shapes=2), static=True)
    assert shapes == [spec["audio"].shape for spec in gs.Loader(corpus, gs.Buckets(30, shapes=2)).specs()]
    assert_labels(view.with_column("text", [f"is {first}" for first in view.column("first")]))


def test_a_torch_function_gets_tensors_and_may_return_them(corpus):
    import torch

    weight = torch.ones(1, requires_grad=True)

    def embed(batch):
        return {"embedding": (batch["audio"][:, :4] * weight).bfloat16(), "peak": list(batch["audio"].amax(1))}

    for example in columns(corpus[:6], embed, device="cpu"):
        np.testing.assert_allclose(example["embedding"], example["audio"][:4], rtol=2**-8, strict=True)
        assert example["peak"] == example["audio"].max()


def test_a_vad_cuts_recordings_and_the_segments_can_be_labelled():
    silence = np.zeros(RATE, np.int16)
    talks = [np.concatenate([silence, noise(RATE, 1), silence, noise(2 * RATE, 2)]), silence]
    corpus = written({"audio": talk, "sample_rate": RATE} for talk in talks)

    def vad(batch):
        (is_loud,) = np.abs(batch["audio"]).reshape(1, -1, HOP).max(axis=2) > 0
        edges = np.flatnonzero(np.diff(is_loud, prepend=False, append=False)).reshape(-1, 2) / 50
        return {"supervisions": [[{"start": start, "duration": end - start} for start, end in edges]]}

    segments = gs.annotate(corpus, vad, gs.Fixed(1), output="vad").segments(2)
    assert list(zip(segments.column("segment_start"), segments.column("duration"), strict=True)) == [
        (RATE, 1),
        (3 * RATE, 2),
    ]
    said = columns(segments, lambda batch: {"text": ["ab"[: n // RATE] for n in batch["audio_lengths"]]})
    assert one_batch(said, gs.Tokens())["text_lengths"].tolist() == [1, 2]
    stored = said.write("segments", workers=1)
    assert stored.column("text") == ["a", "ab"] == [turn["text"] for (turn,) in stored.column("supervisions")]
    with refused("'codes' holds arrays", r"write\(\)"):
        labelled(segments, output="codes")


def test_new_supervisions_change_the_text_as_with_column_does():
    corpus = written({"audio": noise(RATE, i), "sample_rate": RATE, "text": f"old {i}"} for i in range(8))
    turns = [[{"start": 0.1, "duration": 0.5, "text": "new" if i == 6 else None}] for i in range(8)]
    expected = corpus.with_column("supervisions", turns)

    def find_turns(batch):
        return {"supervisions": [turns[i] for i in batch["index"]]}

    columns(corpus[:3], find_turns, output="in two parts")  # the first of which changes no text
    for output in ("at once", "in two parts"):
        view = columns(corpus, find_turns, output=output)
        assert view.column("text") == expected.column("text") and view.column("text")[5:7] == ["old 5", "new"]
        assert view.column("supervisions") == expected.column("supervisions")


def test_windows_get_columns(corpus):
    windows = columns(corpus[:5].windows(1), lambda batch: {"peak": batch["audio"].max(axis=1)})
    assert windows.column("peak") == [window["audio"].max() for window in windows]


def test_some_examples_may_have_no_value(corpus):
    def sparse(batch):
        indices = batch["index"].tolist()
        return {
            "array": [np.arange(i) if i in (5, 13) else None for i in indices],
            "value": [{6: 1, 14: 0.5}.get(i) for i in indices],
            "nothing": [None] * len(indices),
        }

    view = columns(corpus[:20], sparse)
    assert [example["array"].tolist() for example in view.filter(arrays=["array"])] == [[*range(5)], [*range(13)]]
    assert view.column("value") == [{6: 1, 14: 0.5}.get(i) for i in range(20)]
    assert view.column("nothing") == [None] * 20 and gs.verify("layer")["ok"]


def test_a_layer_of_other_examples_is_refused(corpus):
    labelled(corpus[:10])
    for other in (corpus[1:11], corpus[:9], corpus[:10].speeds([0.9]), corpus[9::-1]):
        with refused("made for other examples"):
            other.with_layer("layer")
        with refused("made for other examples"):
            labelled(other)
    with refused("only the first 10 of these 11"):
        corpus[:11].with_layer("layer")
    with refused("not a finished layer"):
        corpus.with_layer("typo")
    assert_labels(corpus.select(np.arange(60) < 10).with_column("x", range(10)).with_layer("layer"))


def test_a_function_that_raises_names_the_examples_and_loses_no_finished_task(corpus):
    seen, broken = [], {20}

    def fragile(batch):
        if broken & set(batch["index"].tolist()):
            raise ValueError("no good")
        seen.extend(batch["index"].tolist())
        return label(batch)

    with refused("ValueError", "no good", "'clip20', 'clip21', 'clip22', 'clip23'") as failure:
        labelled(corpus, fragile, batching=gs.Fixed(4))
    assert isinstance(failure.value.__cause__, ValueError)
    begun = tree_bytes("layer")
    for options, change in [
        ({"batching": gs.Fixed(5)}, r"batching was Fixed\(size=4\)"),
        ({"frame_rates": {"codes": 75}}, "frame_rates"),
        ({"function": label}, "function was fragile"),
        ({"fields": [gs.Audio(sample_rate=16000)]}, "fields"),
    ]:
        with refused("begun with other settings", change):
            labelled(corpus, **{"function": fragile, "batching": gs.Fixed(4)} | options)
    with refused("begun for other examples"):
        labelled(corpus[1:], fragile, batching=gs.Fixed(4))
    assert tree_bytes("layer") == begun
    broken.clear()
    assert_labels(labelled(corpus, fragile, batching=gs.Fixed(4)))
    assert seen == list(range(60))


def test_a_finished_layer_is_not_taken_for_that_of_other_arguments_or_data(corpus):
    def scaled(batch, by):
        return {"scaled": batch["snr"] * by}

    fields = [gs.Label("snr", kind="regression")]
    columns(corpus, functools.partial(scaled, by=2), fields=fields)
    with refused(r"was scaled\(by=2\) and is now scaled\(by=3\)"):
        columns(corpus, functools.partial(scaled, by=3), fields=fields)
    with refused("the data that the fields read"):
        columns(corpus.with_column("snr", [0.5] * 60), functools.partial(scaled, by=2), fields=fields)


def test_a_function_whose_code_has_changed_gets_a_warning_with_the_old_results(corpus):
    columns(corpus[:4], lambda batch: {"x": batch["index"]})
    with pytest.warns(UserWarning, match="code has changed"):
        assert columns(corpus[:4], lambda batch: {"x": -batch["index"]}).column("x") == [0, 1, 2, 3]


@given(
    st.lists(st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=2)) | st.lists(st.integers())
)
def test_the_short_cuts_to_a_column_s_type_give_that_of_all_its_values(values):
    assert column_type(values) == functools.reduce(merge_types, map(type_of, values), "null")


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda batch: {"x": [1, 2]}, {}, "'x' has 2 values, and the batch has 4 rows"),
        (lambda batch: {"x": "text"}, {}, "a value for each row"),
        (lambda batch: None, {}, "must return a dict"),
        (lambda batch: {"x": [object()] * 4}, {}, "cannot hold a value of type object"),
        (lambda batch: {"duration": batch["index"]}, {}, "cannot be called 'duration'"),
        (lambda batch: {"speaker": np.ones((4, 2))}, {}, "cannot be called 'speaker'"),
        (lambda batch: {"a/b": np.ones((4, 2))}, {}, "cannot be called 'a/b'"),
        (lambda batch: {"supervisions": [[{"start": 0}]] * 4}, {}, "no number as its duration"),
        (lambda batch: {f"x{batch['index'][0]}": batch["index"]}, {}, r"\['x4'\] here, and \['x0'\]"),
        (lambda batch: {"x": batch["audio"]}, {}, "padded ones need 'x_lengths'"),
        (lambda batch: {"x": batch["audio"][:, ::HOP]}, {"frame_rates": {"x": 50}}, "Return 'x_lengths' too"),
        (lambda batch: {"x": np.ones((4, 2, 9)), "x_lengths": [9] * 4}, {}, "up to the 2 frames"),
        (lambda batch: {"x": batch["index"]}, {"frame_rates": {"y": 50}}, "frame_rates has 'y'"),
    ],
)
def test_results_that_cannot_be_stored_are_refused(corpus, function, options, message):
    with refused(message):
        columns(corpus, function, **options)


def test_jobs_that_cannot_be_done_are_refused(corpus, clips):
    with refused("same in every epoch"):
        labelled(corpus.crop(1))
    for batching in (gs.Fixed(7, drop_last=True), gs.Packed(10, 2)):
        with refused("each example once"):
            labelled(corpus, batching=batching)
    with refused("a folder of its own"):
        labelled(corpus, output=clips.corpus)
    with refused(r"shard=\(2, 2\)"):
        labelled(corpus, shard=(2, 2))


def test_shards_do_not_wait_and_the_last_completes_the_layer(corpus):
    assert labelled(corpus, shard=(2, 3)) is None and labelled(corpus, shard=(0, 3)) is None
    assert_labels(labelled(corpus, shard=(1, 3)))
    labelled(corpus, output="alone")
    assert tree_bytes("layer") == tree_bytes("alone")


def test_a_rank_does_not_wait_for_ever(corpus, monkeypatch):
    monkeypatch.setattr(ranks, "_PATIENCE_SECONDS", 0)
    for name, value in {"TORCHELASTIC_RUN_ID": "x", "RANK": "1", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    with refused("left to other ranks", "the same folder"):
        labelled(corpus[:10])


def grow(folder, numbers, **options):
    rows = [{"audio_filepath": str(write_wav(f"{i}.wav", noise(RATE + 400 * (i % 5), i)))} for i in numbers]
    gs.convert(write_jsonl("m.jsonl", rows), folder, workers=1, **options)


def test_after_an_append_only_the_new_examples_are_annotated():
    seen = []

    def watched(batch):
        seen.extend(batch["index"].tolist())
        return label(batch)

    def peak(batch):
        return {"peak": batch["audio"].max(axis=1)}

    def loader(corpus):
        return gs.Loader(corpus, gs.Fixed(2), [gs.Array("codes"), gs.Tokens()])

    grow("corpus", range(6))
    first = labelled(gs.Corpus("corpus"), watched)
    columns(first.windows(0.5), peak, output="peaks")
    first.save("first.view")
    batches = iter(loader(first))
    next(batches)
    state, rest = batches.get_state(), list(batches)
    for numbers in (range(6, 9), range(9, 11)):
        grow("corpus", numbers, append=True)
        with refused("Call gs.annotate again"):
            gs.Corpus("corpus").with_layer("layer")
        seen.clear()
        assert_labels(grown := labelled(gs.Corpus("corpus"), watched))
        assert sorted(seen) == list(numbers)
    assert_labels(grown.write("copy", workers=1))
    windows = columns(grown.windows(0.5), peak, output="peaks")
    assert windows.column("peak") == one_batch(windows, gs.Audio())["audio"].max(axis=1).tolist()
    for earlier in (gs.load_view("first.view"), gs.Corpus("corpus", as_of=6).with_layer("layer")):
        batches = iter(loader(earlier))
        batches.set_state(state)
        assert_same_batches(batches, rest)


def test_appended_examples_at_another_rate_are_refused():
    gs.convert(write_wav("old.wav", noise(RATE)), "corpus", sample_rate=2 * RATE, workers=1)
    columns(gs.Corpus("corpus"), lambda batch: {"samples": batch["audio_lengths"]})
    gs.convert(write_wav("new.wav", noise(RATE, 1)), "corpus", append=True, workers=1)
    with refused("mixes sample rates"):
        columns(gs.Corpus("corpus"), lambda batch: {"samples": batch["audio_lengths"]})


def test_turns_of_windows_are_never_shown_at_another_speed_in_silence():
    windows = written([{"audio": noise(2 * RATE), "sample_rate": RATE}]).windows(1)
    faster = windows.with_column("supervisions", [[{"start": 0.5, "duration": 0.5}]] * 2).speeds([2])
    with pytest.warns(UserWarning, match="does not follow its cut, join or speed"):
        faster[0]
    start = gs.Computed("start", lambda example, rng: example["supervisions"][0]["start"])
    with refused("cannot follow the column 'supervisions'"):
        one_batch(faster, start)
