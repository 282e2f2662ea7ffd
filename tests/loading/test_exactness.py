"""Partners, states and arrays that could be wrong without a word."""

import datetime
import json
import multiprocessing
import os
import threading
import zipfile

import numpy as np
import pytest
from speech_models import chat_tokenizer

import grainspeech as gs
from grainspeech import targets
from grainspeech.features import Fbank
from grainspeech.jax import JaxLoader
from helpers import RATE, assert_same_batches, noise, one_batch, refused, run_python, written

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("error::UserWarning")]


def clips(seconds, **columns):
    rows = ({name: values[row] for name, values in columns.items()} for row in range(len(seconds)))
    examples = ({"audio": noise(round(n * RATE), i), "sample_rate": RATE} for i, n in enumerate(seconds))
    return written(map(dict.__or__, examples, rows), frame_rates={"codes": 50, "pitch": 100})


def codes_of(seconds, spare=0, rate=50):
    return [np.arange(round(rate * length) + spare, dtype=np.int16) for length in seconds]


def state_of(loader):
    return json.loads(json.dumps(iter(loader).get_state()))


def as_of_an_earlier_release(state):
    fingerprint = {part: value for part, value in state["fingerprint"].items() if part not in ("draws", "lengths")}
    return {key: value for key, value in state.items() if key != "release"} | {"fingerprint": fingerprint}


@pytest.mark.parametrize("later", [lambda view: view, lambda view: view[::-1], lambda view: gs.Corpus([view, view])])
def test_a_partner_s_index_counts_before_the_drop(later):
    corpus = clips([1] * 5, speaker=["solo", "a", "a", "b", "b"])
    view = later(corpus.with_partner("p", same="speaker", drop_alone=True))
    view.save("p.view")
    for opened in (view, gs.load_view("p.view")):
        batch = one_batch(opened, gs.Audio(stream="p"))
        assert [corpus[index]["audio"].tolist() for index in batch["p_index"]] == batch["audio"].tolist()
        assert corpus.column("speaker", batch["p_index"]) == view.column("speaker")


def test_a_window_is_never_its_own_partner_at_another_speed():
    view = written([{"audio": noise(120 * RATE), "sample_rate": RATE}]).windows(0.37).speeds([0.9, 1.1])
    view = view.with_partner("p", same="window_start", drop_alone=True)
    assert len(view) == 0


def test_two_partners_differ():
    view = clips([1] * 6, speaker=list("aaabbb")).speeds([0.9, 1.0]).with_partner("p", same="speaker")
    view = view.with_partner("q", same="speaker")
    for batch in gs.Loader(view, gs.Fixed(12), [], epochs=20):
        assert all(len({*row}) == 3 for row in np.stack([batch["index"], batch["p_index"], batch["q_index"]]).T % 6)
    with pytest.warns(UserWarning, match="too few possible partners"):
        one_batch(clips([1, 1]).with_partner("p").with_partner("q"))


def test_text_alone_has_no_share_by_hours():
    with pytest.warns(UserWarning, match="corpus 1 has examples with no audio or duration"):
        gs.Mix([clips([1]), written([{"audio": None, "text": "hi"}])], [9, 1], by="hours")


def test_more_examples_than_an_index_can_count_are_refused():
    windows = clips([30]).windows(1 / RATE)
    with refused("2,147,483,647"):
        gs.Loader(gs.Corpus([windows] * 9000), gs.Fixed(1))


def test_what_keys_a_crop_is_in_the_fingerprint():
    corpus = clips([4] * 4)
    one, other = (gs.Loader(view.crop(2).crop(1), gs.Fixed(4)) for view in (corpus, corpus.filter(min_duration=0)))
    assert not np.array_equal(one.batches[0]["audio"], other.batches[0]["audio"])
    with refused("what keys the crops"):
        iter(other).set_state(state_of(one))


LENGTHS = {}


@pytest.mark.parametrize("batching", [gs.Buckets(9, shapes=2), gs.Buckets(tokens=20)])
def test_lengths_that_change_between_runs_refuse_the_state(batching):
    corpus = clips([1] * 6)
    field = gs.Computed("ids", lambda example, rng: [1] * LENGTHS.get(example["id"], 3), (None,), "int32")
    LENGTHS.clear()
    state = state_of(gs.Loader(corpus, batching, [gs.Audio(), field]))
    LENGTHS["2"] = 9
    with refused("lengths that the plan was made from"):
        iter(gs.Loader(corpus, batching, [gs.Audio(), field])).set_state(state)


def dated_chat(**options):
    tokenizer = chat_tokenizer()
    template = "{{ strftime_now('%d %b %Y') }}" + tokenizer.chat_template
    holder = type("Processor", (), {"tokenizer": tokenizer, "chat_template": template})()
    return targets.Chat(holder, [{"role": "assistant", "content": "hi"}], loss="all", **options)


@pytest.mark.parametrize(
    ("options", "written_date"), [({}, "26 Jul 2024"), ({"date": datetime.date(2031, 1, 2)}, "02 Jan 2031")]
)
def test_a_chat_template_gets_a_fixed_date(options, written_date):
    loader = gs.Loader(clips([1]), gs.Fixed(1), [dated_chat(**options)])
    assert loader.fields["chat"].decode(loader.batches[0]["input_ids"][0]).startswith(written_date)


def test_a_sequence_can_be_called_lengths():
    corpus = clips([1, 1, 0.5], word_lengths=[[3, 4], [5], [6, 7]])
    field = gs.Label("word_lengths", kind="float_sequence")
    (batch,) = gs.Loader(corpus, gs.Packed(3, 1), [gs.Audio(), field], shuffle=False)
    found = dict(zip(batch["index"][0].tolist(), batch["word_lengths"][0].tolist(), strict=True))
    assert found == {0: [3, 4], 1: [5, 0], 2: [6, 7]}


class Doubled(gs.Field):
    def __init__(self, of):
        self.name, self.of = f"{of}2", of

    def specs(self, examples):
        return {self.name: gs.Spec(examples.specs[self.of].shape, like=self.of)}

    def load(self, rows):
        return {self.name: 2 * rows.output(self.of)}


def test_the_order_of_fields_does_not_matter():
    view = clips([1, 2], codes=codes_of([1, 2])).with_partner("p")
    fields = [
        gs.Mask(of="audio"),
        Doubled("audio"),
        Doubled("audio2"),
        targets.Codes("codes", 999, prompt="p", prompt_seconds=1),
        gs.Audio(),
    ]
    assert_same_batches([one_batch(view, *fields)], [one_batch(view, *fields[::-1])])
    with refused("no array 'mel'"):
        one_batch(view, gs.Mask(), gs.Array("mel"))


def test_aligned_arrays_and_codes_read_a_partner():
    corpus = clips([1, 2], codes=codes_of([1, 2]), pitch=codes_of([1, 2], rate=100))
    batch = one_batch(corpus.with_partner("p"), gs.Aligned(["p.codes", "p.pitch", "p.audio"]), gs.Aligned(["codes"]))
    own = one_batch(corpus[::-1], gs.Aligned(["codes", "pitch", "audio"]))
    for key in own.keys() - {"index", "valid"}:
        np.testing.assert_array_equal(batch[f"p_{key}"], own[key])
    delayed = one_batch(corpus.with_partner("p"), targets.Codes("p.codes", 999))["p_codes"]
    np.testing.assert_array_equal(delayed, one_batch(corpus[::-1], targets.Codes("codes", 999))["codes"])


IDLE_VIEWS = {
    "speeds": lambda corpus: corpus.speeds([1.0]),
    "crop": lambda corpus: corpus.crop(100),
    "join": lambda corpus: corpus.join(1.2),
    "windows": lambda corpus: corpus.windows(1.2),
    "beside a crop": lambda corpus: gs.Corpus([corpus, corpus.crop(0.1)])[:2],
}


@pytest.mark.parametrize("view", IDLE_VIEWS.values(), ids=IDLE_VIEWS)
def test_a_view_that_does_nothing_keeps_a_spare_frame(view):
    codes = codes_of([1, 1.2], spare=1)
    corpus = clips([1, 1.2], codes=codes, marks=[row.tolist() for row in codes])
    for field in (
        gs.Array("codes"),
        gs.Aligned(["codes", "audio"]),
        gs.Array("marks", frame_rate=50),
        targets.Codes("codes", 999),
    ):
        assert_same_batches(
            [{field.key: one_batch(view(corpus), field)[field.key]}], [{field.key: one_batch(corpus, field)[field.key]}]
        )
    assert view(corpus)[1]["codes"].tolist() == codes[1].tolist()


def test_random_map_draws_the_same_with_an_adapter_and_without():
    corpus = clips([0.1] * 24)

    def dice(**options):
        return gs.Loader(corpus, gs.Fixed(4), **options).random_map(
            lambda batch, rng: {"dice": rng.integers(99, size=4, dtype=np.int32)}
        )

    expected = list(dice())[3:]
    assert_same_batches(dice(start_step=3), expected)
    assert_same_batches(JaxLoader(dice(start_step=3)), expected)
    in_grain = {"parent": as_of_an_earlier_release(state_of(dice(start_step=3))), "index_for_rng": 3}
    batches = iter(dice())
    batches.set_state(in_grain)
    assert_same_batches(batches, expected)
    with pytest.warns(UserWarning, match="random_map is keyed by the step"):
        batches.set_state(in_grain | {"index_for_rng": 0})


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_can_read_while_its_parent_s_thread_held_a_lock():
    corpus, is_held, is_forked = clips([1], text=["hi"]), threading.Event(), threading.Event()

    def hold():
        with corpus._view.stores.parts[0].index._lock:
            is_held.set()
            is_forked.wait()

    threading.Thread(target=hold).start()
    is_held.wait()
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(corpus[0]["text"] != "hi"), daemon=True)
    child.start()
    is_forked.set()
    child.join(60)
    assert child.exitcode == 0


INTERRUPTING = """
import signal, sys, numpy as np, grainspeech as gs
audio = gs.Audio(sample_rate=4000, transforms=[gs.transforms.Normalize(), gs.transforms.Gain()])
batches = gs.Loader(gs.Corpus(sys.argv[1]), gs.Fixed(2), [audio], threads=0).batches
batches[0]
signal.signal(signal.SIGALRM, signal.default_int_handler)
interrupted = 0
for delay in np.random.default_rng(0).uniform(1e-4, 1e-3, 1500).tolist():
    try:
        signal.setitimer(signal.ITIMER_REAL, delay)
        for _ in range(50):  # a finaliser can swallow the interrupt
            batches[0]
    except KeyboardInterrupt:
        interrupted += 1
print(interrupted)
"""


def test_ctrl_c_is_a_keyboard_interrupt_wherever_it_lands():
    assert int(run_python("-c", INTERRUPTING, clips([0.01] * 2)._view.stores.parts[0].folder)) > 1000


def test_leaks_and_misalignment_are_told():
    corpus = clips([2, 2], codes=codes_of([2, 2]))
    with pytest.warns(UserWarning, match="same audio on both sides"):
        corpus.windows(1, 0.5).split([0.5, 0.5])
    corpus.windows(1, 0.5).split([0.5, 0.5], by="window_example")
    with pytest.warns(UserWarning, match="do not line up"):
        one_batch(corpus, gs.Audio(crop=1), targets.Codes("codes", 999))


@pytest.mark.parametrize("options", [{}, {"last": "align"}, {"centered": True}])
def test_scores_for_each_frame_are_stitched(options):
    windows = clips([2.2], codes=codes_of([2.2])).windows(1, 0.4, **options)
    batch = gs.Loader(windows, gs.Fixed(9), [gs.Array("codes", dtype="float32")]).batches[0]
    (stitched,) = windows.timeline(batch["index"], batch["codes"], frame_rate=50).values()
    covered = 105 if options.get("centered") else 110
    assert stitched[:covered].tolist() == list(range(covered)) and np.isnan(stitched[covered:]).all()
    with pytest.warns(UserWarning, match="frame_rate="):
        windows.timeline(batch["index"], batch["codes"][..., None])


def talks():
    turns = [{"start": 0.2, "duration": 0.5, "text": "we go"}, {"start": 1.2, "duration": 0.5, "text": "to sea"}]
    return clips([2, 2], text=["we go to sea"] * 2, supervisions=[turns] * 2)


def twins():
    return [gs.Features(Fbank(sampling_rate=RATE), name=name, audio=gs.Audio(crop=0.5)) for name in "ab"]


CORRECTED = {
    "text, words and turns": lambda: (clips([1, 1], text=["你好", "世界"]).join(2), [gs.Tokens()]),
    "previous_text is empty": lambda: (clips([1] * 3, text=list("abc"))[::2].join(1), [gs.Tokens("previous_text")]),
    "drop_alone": lambda: (clips([1] * 3, speaker=list("abb")).with_partner("p", same="speaker", drop_alone=True), []),
    "two partners": lambda: (clips([1] * 3).with_partner("p").with_partner("q"), []),
    "every frame": lambda: (clips([1], codes=codes_of([1], spare=1)).crop(9), [gs.Array("codes")]),
    "fixed date": lambda: (clips([1]), [dated_chat()]),
    "two like Features": lambda: (clips([1]), twins()),
}


@pytest.mark.filterwarnings("ignore:.*the id")
@pytest.mark.parametrize("change", CORRECTED)
def test_an_earlier_state_of_a_corrected_program_restores_with_one_warning(change):
    view, fields = CORRECTED[change]()
    loader = gs.Loader(view, gs.Fixed(1), fields)
    iter(loader).set_state(state_of(loader))
    with pytest.warns(UserWarning, match=change) as warned:
        iter(loader).set_state(as_of_an_earlier_release(state_of(loader)))
    assert len(warned) == 1


def test_a_correction_excuses_only_what_it_can_change():
    corpus = talks()
    loader = gs.Loader(corpus.windows(1).filter(where="'we' in text"), gs.Fixed(1))
    # Release 0.2.0 gave the filter each window's whole source, and so kept all of them.
    earlier = state_of(gs.Loader(corpus.windows(1), gs.Fixed(1)))
    with pytest.warns(UserWarning, match="a filter sees a window's own text"):
        iter(loader).set_state(as_of_an_earlier_release(earlier))
    with refused("selection"):
        iter(loader).set_state(earlier)
    with refused("seed"):
        iter(loader).set_state(as_of_an_earlier_release(state_of(gs.Loader(corpus.windows(1), gs.Fixed(1), seed=1))))


def test_a_view_file_of_an_earlier_release_opens_when_its_partners_are_corrected():
    written([{"audio": noise(120 * RATE), "sample_rate": RATE}]).windows(0.37).speeds([0.9, 1.1]).with_partner(
        "p"
    ).save("new.view")
    with zipfile.ZipFile("new.view") as new, zipfile.ZipFile("old.view", "w") as old:
        contents = json.loads(new.read("view.json"))
        del contents["release"]
        contents["views"][-1]["fingerprint"] = "as 0.2.0 grouped them"
        old.writestr("view.json", json.dumps(contents))
    with pytest.warns(UserWarning, match="never its own partner"):
        assert len(gs.load_view("old.view")) == 650
