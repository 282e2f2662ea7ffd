"""Programs written against release 0.3.0, whose states and batches `v3/pins.jsonl` holds.

They run in `v3/`, mostly on the corpus `calls` of release 0.2.0. `layer` holds what `describe` gave for it, `runs` is a
copy of it that is laid out for runs, and `saved.view` holds the kinds of view that are new. `grown` had four examples,
and two were appended.
"""

import numpy as np
from speech_models import chat_tokenizer, whisper_tokenizer

import grainspeech as gs
from grainspeech import targets
from grainspeech import transforms as tf
from released.programs import on_view
from released.programs_0_2 import CLOCKED, MESSAGES


def calls():
    return gs.Corpus("../v2_programs/calls")


def describe(batch):
    """The function that made `layer`, with `frame_rates={"levels": 50}`."""
    samples = np.rint(batch["audio"] * 32768).astype(np.int16)
    return {
        "peak": np.abs(samples).max(axis=1),
        "levels": samples[:, ::160],
        "levels_lengths": (batch["audio_lengths"] + 159) // 160,
    }


def layered():
    return calls().with_layer("layer")


def runs():
    return gs.Corpus("runs")


def voiced():
    return calls().with_partner("voice", same="speaker")


def new_kinds_of_view():
    return layered().sort("speaker", "peak").annotated()


def biasing_words(example, generator):
    return " ".join(generator.permutation(example["text"].split()))


def drawn_messages(example, generator):
    question = str(generator.choice(["Who?", "Name?"]))
    return [
        {"role": "user", "content": "{audio}" + question},
        {"role": "assistant", "content": example["speaker"]},
    ]


def with_fields(make, view=calls, **options):
    return lambda: on_view(view, *make(), **options)()


def mix_after_one_corpus():
    batches = iter(on_view(lambda: calls()[:6])())
    next(batches)
    mix = gs.Mix([calls()[:6], calls()[6:]], [1, 2], order="shuffled")
    return on_view(lambda: mix, start_state=batches.get_state())()


VIEWS = {
    "layer": on_view(lambda: layered().filter(where="peak > 0").crop(0.3), gs.Audio(), gs.Array("levels")),
    "sort": on_view(lambda: calls().sort("speaker", "id"), *CLOCKED, shuffle=False),
    "saved view": on_view(lambda: gs.load_view("saved.view"), *CLOCKED[:3], gs.Array("levels"), gs.Tokens()),
    "as of": on_view(lambda: gs.Corpus("grown", as_of=4)),
    "mix after one corpus": mix_after_one_corpus,
}
BATCHINGS = {
    "runs": on_view(runs, *CLOCKED, gs.Tokens(), batching=gs.Buckets(3, shapes=2, run_length=2)),
    "fixed runs": on_view(lambda: runs().crop(0.3), *CLOCKED, batching=gs.Fixed(2, run_length=3)),
    "mixed runs": on_view(
        lambda: gs.Mix([runs()[:5], runs()[5:]], [1, 2], order="shuffled"), batching=gs.Fixed(2, run_length=2)
    ),
    "capped rows": on_view(calls, batching=gs.Buckets(4, shapes=2, max_rows=3, length_multiple=320)),
    "kept edges": on_view(calls, batching=gs.Buckets(4, edges=[0.9, 2], keep_edges=True)),
    "balanced by two": on_view(calls, batching=gs.Balanced(4, by=["speaker", "lang"])),
}
FIELDS = {
    "crop start": on_view(lambda: calls().crop(0.3), gs.Audio(), gs.CropStart()),
    "shared draws": on_view(
        calls,
        gs.Audio(transforms=[tf.Gain()], draws_key="both"),
        gs.Audio(name="clean", stream="clean", transforms=[tf.Gain()], draws_key="both"),
    ),
    "whisper prompt": with_fields(
        lambda: [targets.Whisper(whisper_tokenizer(), language="lang", prompt=biasing_words, prompt_length=8)]
    ),
    "chat prompts": with_fields(lambda: [gs.Audio(), targets.Chat(chat_tokenizer(), MESSAGES, prompt_only=True)]),
    "drawn chat": with_fields(lambda: [gs.Audio(), targets.Chat(chat_tokenizer(), drawn_messages, max_length=128)]),
    "codes with an end": on_view(
        voiced, targets.Codes("codes", 999, end_id=1000, prompt="voice", prompt_seconds=None), gs.Tokens("voice.text")
    ),
    "whole mixture": on_view(
        voiced,
        gs.Audio(),
        gs.Audio(name="voice", stream="voice"),
        targets.Mixture(["audio", "voice"], delay=(0.1, 0.3)),
    ),
}
PROGRAMS = VIEWS | BATCHINGS | FIELDS
