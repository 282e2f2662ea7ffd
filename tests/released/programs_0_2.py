"""Programs written against release 0.2.0, whose states and batches `v2_programs/pins.jsonl` holds.

They run in `v2_programs/`. Its corpus `calls` is of format version 2: fastflac, with a second recording, integer arrays
and appended examples, whose source values are in `examples.npz`. `saved.view` holds every kind of view.
"""

from speech_models import chat_tokenizer, whisper_tokenizer

import grainspeech as gs
from grainspeech import targets
from grainspeech import transforms as tf
from grainspeech.torch import TorchLoader
from released.programs import on_view

MESSAGES = [{"role": "user", "content": "{audio}Who is this?"}, {"role": "assistant", "content": "{speaker}"}]
CLOCKED = gs.Audio(), gs.Audio(name="clean", stream="clean"), gs.Array("codes"), gs.Mask(), gs.Label("lang")


def calls():
    return gs.Corpus("calls")


def voiced():
    return calls().with_partner("voice", same="speaker")


def mixed(**options):
    return lambda: gs.Mix([calls()[:5], calls()[5:]], [1, 2], **options)


def letters(example, generator):
    return generator.permutation([ord(letter) for letter in example["text"]])


def with_transform(make):
    return lambda: on_view(calls, gs.Audio(transforms=[make()], report=True))()


def with_field(make, *others, view=calls, **options):
    return lambda: on_view(view, *others, make(), **options)()


def changed_mix():
    batches = iter(on_view(mixed(order="shuffled"))())
    next(batches)
    return on_view(
        lambda: gs.Mix([calls()[:5], calls()[5:]], [3, 1], order="shuffled"), start_state=batches.get_state()
    )()


def every_kind_of_view():
    scored = calls().with_column("score", list(range(len(calls()))))
    parts = [scored.filter(min_duration=0.5).join(2, by="speaker"), scored.segments(0.6), scored[2:6].windows(0.4)]
    return gs.Mix([gs.Corpus(parts[:2]), parts[2]], [2, 1]).speeds([0.9, 1.1]).crop(0.5).with_partner("other")


VIEWS = {
    "whole": on_view(calls, *CLOCKED, gs.Tokens(normalize=["upper"]), batching=gs.Buckets(3, shapes=2)),
    "crop": on_view(lambda: calls().crop(0.3), *CLOCKED),
    "speeds": on_view(lambda: calls().speeds([0.9, 1.0, 1.1]), *CLOCKED, gs.Label(["speaker", "speed"])),
    "join": on_view(lambda: calls().join(2, by="speaker"), *CLOCKED, gs.Tokens()),
    "segments": on_view(lambda: calls().segments(0.6), *CLOCKED, gs.Tokens()),
    "partner": on_view(voiced, gs.Audio(name="prompt", stream="voice"), gs.Array("voice.codes")),
    "stacked": on_view(lambda: calls().join(2).speeds([0.9, 1.1]).crop(0.5), *CLOCKED),
    "select": on_view(lambda: gs.Corpus([calls().select([7, 1, 4]), calls()[8:]])),
    "stable split": on_view(lambda: calls().split([0.7, 0.3], stable=True)[0]),
    "saved view": on_view(lambda: gs.load_view("saved.view"), *CLOCKED, gs.Array("other.codes")),
    "shuffled mix": on_view(mixed(order="shuffled"), batching=gs.Buckets(3, shapes=2)),
    "packed mix": on_view(mixed(), batching=gs.Packed(2, 2)),
    "balanced mix": on_view(mixed(), batching=gs.Balanced(4, by="speaker")),
    "changed mix": changed_mix,
}
BATCHINGS = {
    "frames": on_view(calls, gs.Array("codes"), batching=gs.Buckets(frames=150, shapes=2)),
    "tokens": on_view(calls, gs.Tokens(), batching=gs.Buckets(tokens=60, shapes=2)),
    "regrouped": on_view(calls, *CLOCKED, batching=gs.Packed(2, 2, regroup=True)),
    "packed tokens": on_view(calls, gs.Tokens(), batching=gs.Packed(tokens=40, rows=2)),
}
TRANSFORMS = {
    "standardize": with_transform(tf.Standardize),
    "low pass": with_transform(lambda: tf.LowPass((1000, 3000))),
    "telephone": with_transform(tf.Telephone),
    "codec": with_transform(lambda: tf.Codec(["ulaw", "alaw"])),
    "clip": with_transform(tf.Clip),
    "packet loss": with_transform(lambda: tf.PacketLoss((0.1, 0.3))),
    "one of": with_transform(lambda: tf.OneOf([tf.Gain(), tf.Noise(calls())], p=0.8)),
}
FIELDS = {
    "computed": with_field(lambda: gs.Computed("letters", letters, (None,), "int32", max_length=20)),
    "whisper": with_field(
        lambda: targets.Whisper(whisper_tokenizer(), language="lang", timestamps=0.5, previous_text=0.5),
        view=lambda: calls().join(2),
    ),
    "chat": with_field(
        lambda: targets.Chat(chat_tokenizer(), MESSAGES), gs.Audio(), batching=gs.Packed(tokens=256, rows=2)
    ),
    "codes": with_field(lambda: targets.Codes("codes", 999, prompt="voice", prompt_seconds=0.2), view=voiced),
    "mixture": with_field(
        lambda: targets.Mixture(["audio", "other"], noise=calls()[:3]),
        gs.Audio(),
        gs.Audio(name="other", stream="other"),
        view=lambda: calls().crop(0.3).with_partner("other", different="speaker"),
    ),
    "span mask": with_field(lambda: targets.SpanMask(span=2, size=80, hop=80, negatives=3), gs.Audio()),
    "speakers": with_field(lambda: targets.Speakers(2, frame_rate=25), gs.Audio()),
    "torch": lambda: TorchLoader(on_view(lambda: calls().crop(0.3), *CLOCKED)()),
}
PROGRAMS = VIEWS | BATCHINGS | TRANSFORMS | FIELDS
