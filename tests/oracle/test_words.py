"""For random chains of views, every consumer's words are the words that are heard in the example's samples."""

import collections
import html
import json
import random
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from speech_models import chat_tokenizer, whisper_tokenizer

import grainspeech as gs
from grainspeech import targets
from grainspeech import transforms as tf
from grainspeech.corpus.corpus import view_of
from grainspeech.tools.reports.cards import stored_card
from grainspeech.torch import TorchLoader
from helpers import write_jsonl, write_wav
from oracle import talks
from oracle.talks import RATE, TALKS, WORD_SAMPLES

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CASES = 120
# A word is heard if more than half of it is. At speeds from 0.8 to 1.25 it lasts 48 to 75 samples, and its ends blur.
SURELY_HEARD, SURELY_UNHEARD = 0.72 * WORD_SAMPLES, 0.3 * WORD_SAMPLES
SPEAKER_RATE = 100
BY_SPELLING = {word.spelling: word for word in talks.WORDS.values()}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """The talks whole and as an example for each turn, each as converted and as relabelled."""
    root, lines = tmp_path_factory.mktemp("talks"), []
    for talk in TALKS:
        write_wav(root / f"{talk.id}.wav", talk.samples(), RATE)
        lines.append({"audio_filepath": f"{talk.id}.wav", "text": talk.text(), "supervisions": talk.supervisions()})
    manifest = write_jsonl(root / "talks.jsonl", lines)
    for suffix in ("", " relabelled"):
        gs.convert(manifest, root / f"whole{suffix}", workers=1)
        gs.convert(manifest, root / f"channel 1{suffix}", channels=[1], workers=1)
        gs.convert(manifest, root / f"turns{suffix}", per_supervision=True, channels=[0, 1], workers=1)
    for name in ("whole", "channel 1", "turns"):
        corpus = gs.Corpus(root / name)
        rows = zip(corpus.column("id"), corrected_texts(corpus), strict=True)
        gs.relabel(root / f"{name} relabelled", {example: {"text": text} for example, text in rows})
    return root


def words_of(text):
    return re.findall(r"[wx][0-9]+|[^\x00-\x7f]", text)


def corrected_texts(corpus):
    corrections = {word.spelling: word.corrected for word in talks.WORDS.values()}
    return [talks.spaced([corrections[word] for word in words_of(text)]) for text in corpus.column("text")]


class Case:
    """A source, a way to correct its texts, a chain of views, and the channels that the audio keeps."""

    def __init__(self, folders, seed):
        rng = self.rng = random.Random(seed)
        source = rng.choice(["whole", "whole", "whole", "channel 1", "turns"])
        correction = rng.choice([None, "relabel", "with_column"])
        view = gs.Corpus(folders / (f"{source} relabelled" if correction == "relabel" else source))
        if correction == "with_column":
            view = view.with_column("text", corrected_texts(view))
        self.has_neighbours, self.steps = source == "turns", [source, correction]
        self.spell = (lambda word: word.corrected) if correction else (lambda word: word.spelling)
        for _ in range(rng.choice([0, 1, 1, 2, 2, 3, 3])):
            view = self._step(view)
        self.view = view.subset(examples=min(len(view), 10), seed=seed)
        self.channels = None if source == "channel 1" else rng.choice([None, None, [0], [1], [1, 0]])
        self.is_random = "crop" in self.steps

    def _step(self, view):
        rng = self.rng
        seconds = rng.choice([0.23, 0.4, 0.77, 1.1])
        steps = {
            "crop": lambda: view.crop(seconds),
            "windows": lambda: view.windows(seconds, seconds * rng.choice([0.7, 1]), last=rng.choice(["pad", "align"])),
            "join": lambda: view.join(rng.choice([1.5, 4])),
            "select": lambda: view.select(rng.sample(range(len(view)), max(len(view) * 3 // 4, 1))),
            "concatenation": lambda: gs.Corpus([view[1:], view[:1]]),
        }
        steps["crop and join"] = lambda: view.crop(seconds).join(3 * seconds)
        if "speeds" not in self.steps:
            steps["speeds"] = lambda: view.speeds([0.9, 1.1])
        if not {"crop", "windows"} & set(self.steps):
            steps["segments"] = lambda: view.segments(seconds)
        name = rng.choice(sorted(steps))
        self.steps += name.split(" and ")
        return steps[name]()

    def check_text(self, text, samples, consumer):
        """An example that was cut to one turn may leave out those that overlap it."""
        words, heard = words_of(text), talks.listen(samples.reshape(len(samples), -1))
        least, most = collections.Counter(), collections.Counter()
        for word, first, stop in heard:
            least[self.spell(word)] += stop - first > SURELY_HEARD and not self.has_neighbours
            most[self.spell(word)] += 1 + (stop - first) // WORD_SAMPLES if stop - first > SURELY_UNHEARD else 0
        assert +least <= collections.Counter(words) <= most, (consumer, self.steps, text, heard)
        assert text == talks.spaced(words), (consumer, self.steps)
        return words

    def check_mask(self, mask, samples, consumer, rate=RATE):
        """It is 1 in every word, and 0 wherever the nearest word is further than a turn's pauses."""
        is_speech = np.zeros(len(samples), bool)
        marked = mask[np.minimum(np.arange(len(samples)) * rate // RATE, len(mask) - 1)] > 0
        blur = talks.BLURRED_SAMPLES + RATE // rate
        for _, first, stop in talks.listen(samples.reshape(len(samples), -1)):
            assert marked[first + blur : max(stop - blur, 0)].all(), (consumer, self.steps)
            is_speech[first:stop] = True
        is_far = spread(is_speech, round(1.25 * talks.PAUSE_SAMPLES) + 3 * blur) == 0
        # A cut can leave only the pause between two words of a turn, and what is too short to be noticed of those.
        edges = np.flatnonzero(np.diff(marked & is_far, prepend=False, append=False))
        assert np.diff(edges)[::2].max(initial=0) <= WORD_SAMPLES, (consumer, self.steps)


def spread(flags, reach):
    return np.convolve(flags, np.ones(2 * reach + 1))[reach : reach + len(flags)]


@pytest.fixture(params=range(CASES))
def case(request, folders):
    return Case(folders, request.param)


def check_one_turn(case, turn, samples):
    """All that its channel holds between its times is of one turn, and of its speaker."""
    channel = samples[:, turn["channel"]] if samples.ndim == 2 else samples[:, None]
    first, stop = max(round(turn["start"] * RATE), 0), round((turn["start"] + turn["duration"]) * RATE)
    words = [heard.word for heard in talks.listen(channel[first:stop])]
    assert len({word.turn for word in words}) <= 1, (case.steps, turn)
    assert {word.speaker for word in words} <= {turn["speaker"]}, (case.steps, turn)


def check_columns(case):
    """What a view says outside a loader. It shows every channel."""
    view, texts = case.view, case.view.column("text")
    assert view.to_arrow(["text"])["text"].to_pylist() == texts
    for index, (example, turns) in enumerate(zip(view, view.column("supervisions"), strict=True)):
        case.check_text(example["text"], example["audio"], "view[i]")
        assert example["text"] == texts[index] and example["supervisions"] == turns
        shown = re.search(r'class="transcript"[^>]*>([^<]*)', stored_card(view_of(view), index))
        assert html.unescape(shown[1]) == texts[index]
        mask = np.zeros(len(example["audio"]))
        for turn in turns:
            mask[max(round(turn["start"] * RATE), 0) : round((turn["start"] + turn["duration"]) * RATE)] = 1
            check_one_turn(case, turn, example["audio"])
        case.check_mask(mask, example["audio"], "supervisions")
    if case.is_random:
        return
    ids = view.column("id")
    wanted = [example for example, text in zip(ids, texts, strict=True) if text == texts[0]]
    assert view.filter(where={"text": texts[0]}).column("id") == wanted
    assert view.filter(where=lambda example: example["text"] == texts[0]).column("id") == wanted
    manifest = gs.export(view, Path(tempfile.mkdtemp(dir=".")))
    for line in map(json.loads, manifest.read_text().splitlines()):
        case.check_text(line["text"], soundfile.read(manifest.parent / line["audio_filepath"])[0], "export")


COMPUTED = gs.Computed(
    "computed", lambda example, rng: list(example["text"].encode()), (None,), "uint8", max_length=2000
)


def computed_text(batch, row):
    return batch["computed"][row, : batch["computed_lengths"][row]].tobytes().decode()


def check_fields(case):
    messages = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "{text}"}]
    fields = [
        gs.Audio(channels=case.channels),
        gs.Tokens(tokenizer=lambda text: list(text.encode())),
        COMPUTED,
        targets.Speakers(4, SPEAKER_RATE),
        *(gs.Mask(of="audio"), gs.Mask(of="audio", name="lanes", per_channel=True), gs.Intervals(of="audio")),
        targets.Chat(chat_tokenizer(), messages, recordings=(), max_length=2000),
    ]
    loader = gs.Loader(case.view, gs.Fixed(len(case.view)), fields, seed=1, threads=0)
    batch = loader.batches[0]
    for row, length in enumerate(batch["audio_lengths"]):
        samples = batch["audio"][row, :length].reshape(length, -1)
        text = bytes(batch["text"][row, : batch["text_lengths"][row]].tolist()).decode()
        case.check_text(text, samples, "Tokens")
        assert computed_text(batch, row) == text
        assert loader.fields["chat"].decode(batch["labels"][row]) == f"{text}<|im_end|>"
        case.check_mask(batch["mask"][row], samples, "Mask")
        for lane, channel in zip(batch["lanes"][row], samples.T, strict=True):
            case.check_mask(lane, channel, "Mask by channel")
        if frames := batch["speakers_lengths"][row]:
            case.check_mask(batch["speakers"][row, :frames].sum(axis=1), samples, "Speakers", SPEAKER_RATE)
        marked, used = np.zeros(length), batch["supervision_valid"][row]
        for start, count in zip(batch["start_sample"][row, used], batch["num_samples"][row, used], strict=True):
            marked[start : start + count] = 1
        case.check_mask(marked, samples, "Intervals")


def check_whisper(case):
    """With times, it has the same words up to a turn that the example's end cuts, each between its times."""
    for timestamps in (0, 1):
        whisper = targets.Whisper(whisper_tokenizer(), language="en", timestamps=timestamps)
        fields = [gs.Audio(channels=case.channels), whisper, COMPUTED]
        loader = gs.Loader(case.view, gs.Fixed(len(case.view)), fields, seed=1, threads=0)
        batch = loader.batches[0]
        for row, labels in enumerate(batch["labels"]):
            target = loader.fields["whisper"].decode(labels)
            said = words_of(re.sub(r"<\|[^|]*\|>", " ", target))
            samples = batch["audio"][row, : batch["audio_lengths"][row]]
            words = case.check_text(computed_text(batch, row), samples, "Computed")
            is_open = bool(timestamps and len(re.findall(r"<\|[0-9.]+\|>", target)) % 2)
            assert collections.Counter(said) <= collections.Counter(words), (case.steps, target)
            assert is_open or sorted(said) == sorted(words), (case.steps, target)
            assert not (words and "nospeech" in target), (case.steps, target)
            for start, text, end in re.findall(r"<\|([0-9.]+)\|>([^<]+)<\|([0-9.]+)\|>", target):
                between = samples[max(round(float(start) * RATE) - 20, 0) : round(float(end) * RATE) + 20]
                heard = {case.spell(one.word) for one in talks.listen(between.reshape(len(between), -1))}
                assert set(words_of(text)) <= heard, (case.steps, target)


def check_k2(case):
    """Its supervisions follow a field's own crop and transforms too."""
    moves = [tf.Shift((-80, 80)), tf.Silence((0, 0.1), (0, 0.1)), tf.Segment(0.5)]
    moves += [] if "speeds" in case.steps else [tf.Speed((0.9, 1.1))]
    audio = gs.Audio(channels=case.channels, crop=case.rng.choice([None, 0.6]), transforms=case.rng.sample(moves, 2))
    (batch,) = TorchLoader(gs.Loader(case.view, gs.Fixed(len(case.view)), [audio], threads=0), style="k2")
    listed = batch["supervisions"]
    for row, samples in enumerate(batch["inputs"].numpy()):
        texts = [text for text, place in zip(listed["text"], listed["sequence_idx"], strict=True) if place == row]
        assert all(text == talks.spaced(words_of(text)) for text in texts)
        words = [word for text in texts for word in words_of(text)]
        if case.has_neighbours:  # whose texts are corrected only in their own examples
            words = [case.spell(BY_SPELLING[word]) if word in BY_SPELLING else word for word in words]
        case.check_text(talks.spaced(words), samples.T, "k2")


def test_every_consumer_has_the_words_that_are_heard(case, here):
    check_columns(case)
    check_fields(case)
    check_whisper(case)
    check_k2(case)


def test_an_example_of_one_turn_has_just_that_turn_s_words(folders):
    corpus = gs.Corpus(folders / "turns")
    expected = [talks.spaced([word.spelling for word in turn]) for talk in TALKS for turn in talk.turns()]
    assert corpus.column("text") == corpus.segments(9).column("text") == corpus.windows(9).column("text") == expected
    assert any(len(turns) > 1 for turns in corpus.column("supervisions"))
