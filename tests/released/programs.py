"""Programs written against release 0.1.0, whose states and batches `v1_programs/pins.jsonl` holds.

They run in `v1_programs/`. To pin a further one, add it here and run `record.py` with that release on the path.
"""

import dataclasses

import numpy as np

import grainspeech as gs
from grainspeech import features, samplers, tts
from grainspeech import transforms as tf
from grainspeech.jax import JaxLoader
from grainspeech.torch import TorchLoader

FOUR = gs.Fixed(4)
FBANK = features.Fbank(sampling_rate=4000, num_filters=6)


def speech():
    return gs.Corpus("speech")


def varied():
    return gs.Corpus("varied")


def mono(**options):
    return gs.Audio(sample_rate=4000, channels=1, **options)


def invert(audio, sample_rate, generator):
    return -audio


def energy(audio, sample_rate):
    hop = sample_rate // 50
    return np.abs(audio[: len(audio) // hop * hop]).reshape(-1, hop).mean(axis=1, keepdims=True)


def word_lengths(text):
    return [len(word) for word in text.split()]


@dataclasses.dataclass(frozen=True)
class Strided(samplers.Sampler):
    stride: int

    def batches(self, lengths, epoch, seed, shuffle):
        order = np.roll(np.argsort(lengths, kind="stable"), epoch)
        return [order[start :: self.stride] for start in range(self.stride)]


def on_view(view, *fields, batching=FOUR, **options):
    return lambda: gs.Loader(view(), batching, fields or None, epochs=None, seed=5, **options)


def with_batching(batching, *fields, **options):
    return on_view(speech, *fields, batching=batching, **options)


def with_fields(*fields):
    return on_view(speech, *fields, batching=gs.Buckets(3, shapes=3))


def with_transform(make):
    """The mask shows where the transform moved time."""
    return lambda: with_fields(gs.Audio(transforms=[make()]), gs.Mask(), gs.Intervals())()


def styled(style, loader):
    return lambda: TorchLoader(loader(), style=style)


def halves():
    return speech().split([0.3, 0.7])


def mixed(**options):
    return lambda: gs.Mix([speech(), varied()], **options)


def pairs():
    return speech().pairs("trials.txt")


def nemo(**section):
    keys = {"sample_rate": 4000, "batch_size": 3, **section}
    return lambda: gs.Loader.from_nemo(keys, corpus="speech", epochs=None)


def keyed_on_device():
    import jax

    loader = with_fields(gs.Label())()
    return JaxLoader(
        loader, jax.sharding.SingleDeviceSharding(jax.devices()[0]), transform=lambda _, keys: jax.random.key_data(keys)
    )


SIDES = gs.Audio(), gs.Audio(name="audio2", side=1), gs.Label()
TTS = tts.Phonemes(), gs.Aligned(["w2v", "mel", "pitch"], stride=8), tts.Durations(), tts.Reference(max_frames=70)
AUGMENTED = gs.Audio(crop=0.5, transforms=[tf.Gain(), tf.Speed()])

VIEWS = {
    "two folders": on_view(lambda: gs.Corpus(["speech", "varied"]), mono(), gs.Label(), gs.Tokens()),
    "filter by duration": on_view(lambda: speech().filter(min_duration=0.5, max_duration=1.0)),
    "filter by expression": on_view(lambda: speech().filter(where="label != 'a' and score > 0.5")),
    "filter by mapping": on_view(lambda: speech().filter(where={"speaker": ["s0", "s3"]}, arrays=["mel"])),
    "filter by tokens": on_view(lambda: speech().filter(tokens=gs.Tokens(), where="tokens < 14"), gs.Tokens()),
    "subset by examples": on_view(lambda: speech().subset(examples=9, seed=2)),
    "subset by hours": on_view(lambda: speech().subset(hours=0.002, seed=1)),
    "split by speaker": on_view(lambda: speech().split([0.5, 0.5], by="speaker", seed=4)[1]),
    "windows padded": on_view(lambda: speech().windows(0.3, 0.2), gs.Audio(), gs.Label(), gs.Mask(), gs.Intervals()),
    "windows aligned": on_view(lambda: speech().windows(0.5, last="align"), gs.Features("w2v"), gs.Mask()),
    "windows dropped": on_view(lambda: speech().windows(0.45, last="drop"), gs.Audio(crop=0.2), gs.Intervals()),
    "windows centered": on_view(
        lambda: speech().windows(0.31, 0.1, centered=True, normalize=True), gs.Audio(), gs.Features("w2v")
    ),
    "windows of a longer size": on_view(lambda: speech().windows(1.0), gs.Features("mel"), gs.Intervals()),
    "windows at two rates": on_view(lambda: varied().windows(0.3), mono(), batching=gs.Buckets(2)),
    "windows filtered": on_view(
        lambda: speech().windows(0.4).filter(min_duration=0.1), batching=gs.Buckets(1.5, shapes=2)
    ),
    "windows balanced": on_view(lambda: speech().windows(0.4), gs.Audio(), gs.Label(), batching=gs.Balanced(4)),
    "windows packed": on_view(lambda: speech().windows(0.4), batching=gs.Packed(1.0, 2)),
    "pairs": on_view(pairs, *SIDES, batching=gs.Buckets(3, shapes=2)),
    "pairs filtered and cropped": on_view(
        lambda: pairs().filter(max_duration=1.1), gs.Audio(crop=0.3), gs.Audio(name="audio2", side=1, crop=0.3)
    ),
    "pairs at two rates": on_view(lambda: varied().pairs("varied_trials.txt"), mono(), mono(name="audio2", side=1)),
    "pairs with features": on_view(pairs, gs.Features(FBANK, audio=gs.Audio(side=1))),
    "tts select": on_view(lambda: tts.select(speech(), min_wav_len=0.5, text_unit="symbols", original_order=True)),
    "mix by weights": on_view(mixed(weights=[1, 3]), mono(), gs.Label(), gs.Tokens(), batching=gs.Buckets(4, shapes=3)),
    "mix by hours": on_view(mixed(by="hours", temperature=2), mono(), gs.Seeds()),
    "mix on a schedule": on_view(mixed(weights=[1, 0], schedule={5: [1, 4]}), mono(crop=0.3)),
    "mix in a mix": on_view(lambda: gs.Mix([gs.Mix(halves(), [2, 1]), varied()], [1, 1]), mono(), gs.Tokens()),
    "mix filtered": on_view(lambda: gs.Mix(halves(), [1, 1]).filter(max_duration=1.1), gs.Features("w2v"), gs.Mask()),
    "mix of windows": on_view(lambda: gs.Mix([half.windows(0.3) for half in halves()]), gs.Audio(), gs.Label()),
    "mix of whole windows by hours": on_view(
        lambda: gs.Mix([half.windows(0.3, last="drop") for half in halves()], [1, 2], by="hours")
    ),
}
BATCHINGS = {
    "buckets by tokens too": with_batching(gs.Buckets(3, shapes=5), gs.Audio(), gs.Tokens()),
    "buckets quadratic": with_batching(gs.Buckets(8, shapes=3, rows_multiple=2, quadratic=1)),
    "buckets by hand": with_batching(gs.Buckets(edges=[0.7, 1.3], rows=[4, 2])),
    "buckets sorted once": with_batching(gs.Buckets(4, shapes=2, sort="descending", sort_epochs=1)),
    "buckets unshuffled": with_batching(gs.Buckets(3), shuffle=False),
    "fixed with shapes": with_batching(gs.Fixed(3, shapes=3)),
    "fixed dropping": with_batching(gs.Fixed(6, drop_last=True)),
    "fixed sorted": with_batching(gs.Fixed(6, drop_last=True, sort="ascending")),
    "fixed on a host": with_batching(gs.Fixed(5), AUGMENTED, gs.Intervals(), shard=(1, 2), steps_per_epoch=3),
    "packed features": with_batching(gs.Packed(2.5, 2, segments=3), gs.Features(FBANK), gs.Tokens(), gs.Label()),
    "packed stored": with_batching(gs.Packed(2, 2), gs.Features("w2v"), gs.Audio(), gs.Seeds(), shuffle=False),
    "packed augmented": with_batching(gs.Packed(2, 2), gs.Audio(transforms=[tf.Speed()])),
    "packed crops": with_batching(gs.Packed(2, 2), gs.Audio(crop=0.6)),
    "balanced": with_batching(gs.Balanced(5), AUGMENTED, gs.Label()),
    "groups": with_batching(gs.Groups(3, 2), gs.Audio(crop=0.2), gs.Label("speaker")),
    "funasr on ranks": with_batching(samplers.FunASR(150, world_size=2), shard=(1, 2)),
    "espnet numel": with_batching(samplers.ESPnet("numel", batch_bins=9000, num_iters_per_epoch=4, shapes=2)),
    "espnet folded": with_batching(
        samplers.ESPnet("folded", batch_size=6, fold_lengths=[40, 10], lengths=["w2v", "text"]),
        gs.Features("w2v"),
        gs.Tokens(),
    ),
    "vits": with_batching(samplers.VITS(3, [0, 10, 30], world_size=2, shapes=2)),
    "listed": with_batching(samplers.Listed([["u1", "u4"], ["u7"], ["u2", "u2", "u9"]]), AUGMENTED),
    "own sampler": with_batching(Strided(6, shapes=2)),
}
TRANSFORMS = {
    "custom": with_transform(lambda: tf.Custom(invert, p=0.5)),
    "gain": with_transform(lambda: tf.Gain((-3, 6))),
    "impulse": with_transform(lambda: tf.Impulse(varied(), normalize=True, shift=True, p=0.7)),
    "noise": with_transform(lambda: tf.Noise(varied(), snr=(0, 10))),
    "noise from a mix by size": with_transform(lambda: tf.Noise(gs.Mix(halves()))),
    "noise from windows": with_transform(lambda: tf.Noise(speech().windows(0.4))),
    "normalize": with_transform(lambda: tf.Normalize(-20)),
    "segment": with_transform(lambda: tf.Segment(0.6, pad=True, min_db=-20)),
    "shift": with_transform(lambda: tf.Shift((-40, 40))),
    "silence": with_transform(lambda: tf.Silence((0, 0.1), (0.02, 0.05))),
    "speed": with_transform(lambda: tf.Speed((0.8, 1.2), continuous=True)),
    "tiled noise": with_transform(lambda: tf.TiledNoise("varied", snr_choices=[0, 5])),
    "trim": with_transform(lambda: tf.Trim(20, 128, 32)),
    "white noise": with_transform(lambda: tf.WhiteNoise((-40, -20))),
}
FIELDS = {
    "audio repeated": with_fields(gs.Audio(pad="repeat", dtype="int16")),
    "audio of fixed seconds": with_fields(
        gs.Audio(seconds=0.6), gs.Audio(name="b", seconds=0.4, transforms=[tf.Trim()])
    ),
    "audio resampled and upmixed": with_fields(gs.Audio(sample_rate=3000, channels=2, upmix="zeros"), gs.Mask()),
    "audio by channel": on_view(varied, gs.Audio(sample_rate=3000, channels=[0], crop=0.5)),
    "audio crops, shared and not": with_fields(
        gs.Audio(name="a", crop=0.3),
        gs.Audio(name="b", crop=0.3, crop_key="a", transforms=[tf.Gain()]),
        gs.Audio(name="c", crop=0.3),
    ),
    "stored features": with_fields(
        gs.Features("w2v", pad_side="left", pad_value=-1),
        gs.Features("codes"),
        gs.Mask(of="w2v"),
        gs.Intervals(of="w2v"),
    ),
    "stored features cropped": with_fields(gs.Features("mel", crop=0.4), gs.Mask(), gs.Intervals()),
    "stored features transformed": with_fields(
        gs.Features(
            "w2v",
            transforms=[
                features.GlobalNormalize([0, 1, 2], [1, 2, 3]),
                features.SpecAugment(features_mask_size=2, frames_mask_size=5, time_warp_factor=3),
            ],
        )
    ),
    "fbank of augmented audio": with_fields(
        gs.Features(FBANK, audio=AUGMENTED, return_audio=True, transforms=[features.Normalize()]), gs.Mask()
    ),
    "fbank beside the same crop": with_fields(gs.Audio(crop=0.3), gs.Features(FBANK, audio=gs.Audio(crop=0.3))),
    "two front ends on one crop": with_fields(
        gs.Features(FBANK, name="fbank", audio=AUGMENTED),
        gs.Features(features.Mfcc(sampling_rate=4000, dither=0.01), name="mfcc", audio=AUGMENTED),
    ),
    "nemo log mel": with_fields(gs.Features(features.NemoLogMel(sample_rate=4000, features=6)), gs.Intervals()),
    "whisper log mel": on_view(
        speech, gs.Features(features.WhisperLogMel(seconds=2), audio=gs.Audio(transforms=[tf.WhiteNoise(-20)]))
    ),
    "vits spectrogram": with_fields(gs.Features(features.VitsSpectrogram(sample_rate=4000, n_fft=64, hop_length=40))),
    "extractor at two rates": on_view(
        varied, gs.Features(features.Extractor(energy, 0.02, 1), audio=gs.Audio(channels=1, crop=0.9)), gs.Mask()
    ),
    "labels": with_fields(
        gs.Label(vocabulary=["c", "b", "a"]),
        gs.Label("score", kind="regression"),
        gs.Label("duration", kind="regression"),
        gs.Label("tags", kind="multi_hot", delimiter=","),
        gs.Label("marks", kind="class_sequence"),
        gs.Label("marks", name="levels", kind="float_sequence"),
    ),
    "tokens with added ids": with_fields(gs.Tokens(start_id=1, end_id=2, blank_id=3, pad_id=-100)),
    "tokens by a function": with_fields(gs.Audio(), gs.Tokens(tokenizer=word_lengths, name="ids"), gs.Seeds("random")),
    "masks": with_fields(gs.Audio(), gs.Mask(alignment="word"), gs.Mask(name="who", per_speaker=True, speakers=3)),
    "aligned with audio": with_fields(gs.Aligned(["w2v", "pitch", "audio"], stride=4), gs.Mask(of="pitch")),
    "aligned cropped": with_fields(gs.Aligned(["mel", "audio"], crop=20), gs.Intervals(of="audio")),
    "tts": with_fields(*TTS),
    "tts with blanks": with_fields(
        tts.Phonemes(blanks=True), gs.Aligned(["w2v"]), tts.Durations(tick=None), tts.Reference(same_speaker=True)
    ),
}
ADAPTERS = {
    "nemo section": styled("nemo", nemo(augmentor={"gain": {"prob": 0.5}}, trim_silence=True)),
    "nemo frames": styled("nemo", nemo(vad_stream=True, shift_length_in_sec=0.1)),
    "nemo pairs": styled("nemo", on_view(pairs, *SIDES)),
    "k2": styled("k2", with_fields(gs.Features(FBANK, audio=AUGMENTED))),
    "k2 on windows": styled("k2", on_view(lambda: speech().windows(0.3), gs.Features("w2v"))),
    "tts tuple": styled("tts", with_fields(*TTS)),
    "jax keys": keyed_on_device,
}
PROGRAMS = VIEWS | BATCHINGS | TRANSFORMS | FIELDS | ADAPTERS
