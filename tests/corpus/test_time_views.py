"""What the oracle does not see of crops, speeds, joins, segments and partners: their draws, columns and refusals."""

import collections
import warnings

import lhotse
import numpy as np
import pytest

import grainspeech as gs
from helpers import RATE, check_guarantees, noise, one_batch, pcm, refused, tone, write_wav, written


def ramp(samples):
    return np.arange(samples, dtype=np.int16)


def starts_of(corpus, *fields):
    loader = gs.Loader(corpus, gs.Fixed(1), [gs.Audio(), *fields], epochs=400, threads=0)
    return [round(pcm(batch["audio"][0, 0])) for batch in loader]


def test_a_crop_is_new_each_epoch_and_keeps_to_the_grid_of_what_is_read(here):
    arrays = {"fast": np.arange(75), "slow": np.arange(50)}
    corpus = written([{"audio": ramp(24_000), "sample_rate": 24_000, **arrays}], frame_rates={"fast": 75, "slow": 50})
    crops = corpus.crop(0.6)
    assert len(set(starts_of(crops))) > 380
    assert set(starts_of(crops, gs.Array("slow"))) == set(range(0, 9601, 480))
    assert set(starts_of(crops, gs.Array("slow"), gs.Array("fast"))) == set(range(0, 9601, 960))


@pytest.mark.parametrize("batching", [gs.Buckets(20), gs.Packed(12, 2)])
def test_a_stack_of_views_keeps_the_guarantees(corpus, batching):
    view = corpus.join(8, by="label").speeds([0.9, 1.1]).with_partner("prompt", same="speaker").crop(2)
    check_guarantees(view, batching, [gs.Audio(), gs.Mask(), gs.Audio(name="voice", stream="prompt", crop=0.1)])


def test_speeds_are_lhotse_s(here):
    path = write_wav("a.wav", tone(12_345))
    corpus = written([{"id": "a", "audio": path, "supervisions": [{"start": 0.5, "duration": 0.9}]}])
    cut = lhotse.Recording.from_file(path).to_cut()
    cut.supervisions = [lhotse.SupervisionSegment("s", "a", 0.5, 0.9)]
    for example, factor in zip(corpus.speeds([0.9, 1.1]), (0.9, 1.1), strict=True):
        theirs, (turn,) = cut.perturb_speed(factor), example["supervisions"]
        assert (example["id"], len(example["audio"]), example["speed"]) == (theirs.id, theirs.num_samples, factor)
        assert turn["start"] == pytest.approx(theirs.supervisions[0].start, abs=1 / RATE)
        expected = tone(theirs.num_samples, hertz=300 * factor)
        np.testing.assert_allclose(example["audio"][200:-200], expected[200:-200], atol=1e-3)


def test_speaker_and_speed_make_one_class(clips, corpus):
    loader = gs.Loader(corpus.speeds([0.9, 1.0, 1.1]), gs.Fixed(180), [gs.Label(["speaker", "speed"], name="y")])
    batch, label = loader.batches[0], loader.fields["y"]
    expected = [(clips.rows[index % 60]["speaker"], [0.9, 1.0, 1.1][index // 60]) for index in batch["index"]]
    assert [label.vocabulary[number] for number in batch["y"]] == expected and label.num_classes == 21
    assert one_batch(corpus[:2].speeds([1.0]), gs.Label(["speaker", "speed"], vocabulary=label.vocabulary))[
        "speaker_speed"
    ].tolist() == [1, 4]


def test_a_join_gives_texts_supervisions_and_shared_columns(here):
    examples = [
        {"id": name, "audio": noise(seconds * RATE), "sample_rate": RATE, "speaker": speaker, "text": name, "take": i}
        for i, (name, speaker, seconds) in enumerate(zip("abcde", "ppppq", (1, 2, 2, 5, 1), strict=True))
    ]
    with pytest.warns(UserWarning, match="1 longer examples, such as 'd'"):
        joined = written(examples).join(4, by="speaker")
    assert joined.to_arrow(["text", "previous_text", "speaker", "take", "duration"]).to_pydict() == {
        "text": ["a b", "c", "d", "e"],
        "previous_text": ["", "a b", "c", ""],
        "speaker": list("pppq"),
        "take": [None, 2, 3, 4],
        "duration": [3, 2, 5, 1],
    }
    assert [(turn["text"], turn["start"], turn["duration"]) for turn in joined[0]["supervisions"]] == [
        ("a", 0, 1),
        ("b", 1, 2),
    ]
    loader = gs.Loader(joined, gs.Fixed(4), [gs.Tokens(), gs.Tokens("previous_text")], shuffle=False)
    assert loader.batches[0]["previous_text"][1].tolist() == loader.batches[0]["text"][0].tolist()


def test_segments_keep_gaps_and_never_part_overlapping_supervisions(here):
    turns = [(0.25, 1, "a"), (1.5, 1, "b"), (3, 1, "c"), (3.5, 1.5, "d"), (7, 0.5, "e")]
    listed = [{"start": start, "duration": seconds, "text": text} for start, seconds, text in turns]
    corpus = written([{"audio": ramp(8000), "sample_rate": 1000, "supervisions": listed, "text": "all of it"}])
    segments = corpus.segments(max_seconds=4)
    assert [(one["text"], one["previous_text"]) for one in segments] == [("a b", ""), ("c d", "a b"), ("e", "c d")]
    assert [turn["start"] for turn in segments[0]["supervisions"]] == [0, 1.25]
    np.testing.assert_array_equal(pcm(segments[1]["audio"]), np.arange(3000, 5000))
    for view in (corpus.crop(2), corpus.windows(2)):
        with refused("would not line up", r"segments\(\)"):
            gs.Loader(view, gs.Fixed(1), [gs.Tokens()])


@pytest.mark.parametrize(
    "condition", [{"same": "speaker"}, {"different": "speaker"}, {"same": "label", "different": "speaker"}, {}]
)
def test_a_partner_is_any_other_example_of_the_view_that_fits(clips, corpus, condition):
    view, rows = corpus[:21].with_partner("prompt", **condition), clips.rows
    loader, met = gs.Loader(view, gs.Fixed(21), [], epochs=400, threads=0), collections.Counter()
    for batch in loader:
        met.update(zip(batch["index"].tolist(), batch["prompt_index"].tolist(), strict=True))
    same, different = condition.get("same"), condition.get("different", "snr")
    fitting = {
        (i, j)
        for i in range(21)
        for j in range(21)
        if rows[i].get(same) == rows[j].get(same) and rows[i][different] != rows[j][different]
    }
    assert met.keys() == fitting and max(met.values()) < 2.2 * 8400 / len(fitting)


def test_a_partner_is_never_the_example_at_another_speed(corpus):
    view = corpus[:14].speeds([0.9, 1.0]).with_partner("prompt", same="speaker")
    for batch in gs.Loader(view, gs.Fixed(28), [], epochs=20):
        assert (batch["index"] % 14 != batch["prompt_index"] % 14).all()


def test_an_example_with_no_partner_is_an_error_unless_dropped(corpus):
    with refused("5 examples have no possible partner", "'clip2'", "drop_alone"):
        corpus[:9].with_partner("prompt", same="speaker")
    assert corpus[:9].with_partner("prompt", same="speaker", drop_alone=True).column("snr") == [0, 0.5, 3.5, 4]


def test_an_array_without_a_frame_rate_cannot_follow_but_a_whole_view_loads_it(here):
    corpus = written([{"audio": noise(RATE), "sample_rate": RATE, "xvector": np.arange(8.0)}] * 2)
    with warnings.catch_warnings(action="error"):
        assert one_batch(corpus[::-1], gs.Array("xvector"))["xvector"].tolist() == [list(range(8))] * 2
    with refused("no frame rate", "frame_rate"):
        one_batch(corpus.crop(0.5), gs.Array("xvector"))


@pytest.fixture
def talks(here):
    turns = [{"start": 0, "duration": 0.4, "text": "a"}, {"start": 0.5, "duration": 0.5, "text": "b"}]
    return written(
        {"audio": noise(8050), "sample_rate": RATE, "supervisions": turns, "text": "a b", "german": "c" * (i + 1)}
        for i in range(3)
    )


def test_stacks_that_would_leak_or_cut_are_told(talks):
    with refused("cannot follow windows"):
        talks.windows(0.7).segments()
    with refused("its own partner"):
        talks.speeds([0.9, 1.1]).with_partner("other", different="speed")
    for view in (talks.speeds([0.9, 1.1]), talks.with_partner("other")):
        with pytest.warns(UserWarning, match="Split first"):
            view.split([0.5, 0.5])
    with pytest.warns(UserWarning, match="keep their own"):
        talks.with_column("text", list("xyz")).segments()


def test_tokens_join_any_text_column(talks):
    loader = gs.Loader(talks.join(10), gs.Fixed(1), [gs.Tokens("german")])
    assert loader.fields["german"].decode(loader.batches[0]["german"][0]) == "c cc ccc"


def test_a_mask_has_no_hole_at_a_seam(here):
    examples = ({"audio": noise(n), "sample_rate": RATE, "km": np.ones(round(n / 160))} for n in range(900, 1500, 37))
    batch = one_batch(written(examples, frame_rates={"km": 50}).join(10), gs.Array("km"), gs.Mask(of="km"))
    assert batch["mask"][0, : batch["km_lengths"][0]].all()


def test_a_config_s_view_may_be_true(talks):
    config = {"corpus": {"concatenate": [talks], "segments": True}, "batching": {"fixed": {"size": 1}}}
    assert gs.Loader.from_config(config).corpus.column("text") == ["a b"] * 3


def test_a_new_text_never_gives_way_to_the_old_alignment_s_words(here):
    words = [{"symbol": word, "start": i / 2, "duration": 0.5} for i, word in enumerate(["guten", "tag"])]
    turn = {"start": 0.0, "duration": 1.0, "text": "guten tag", "alignment": {"word": words}}
    corpus = written([{"audio": noise(8000), "sample_rate": 8000, "text": "guten tag", "supervisions": [turn]}])
    respelled = corpus.with_column("text", ["Guten Tag!"]).windows(0.5)
    assert one_batch(respelled, gs.Tokens(tokenizer=lambda text: [ord(text[0])]))["text"].tolist() == [[71], [84]]
    translated = corpus.with_column("text", ["good day"]).windows(0.5)
    with refused("word"):
        gs.Loader(translated, gs.Fixed(2), [gs.Tokens()])
    assert gs.Loader(translated, gs.Fixed(2), [gs.Audio(), gs.Mask(alignment="word")]).batches[0]["mask"].all()
