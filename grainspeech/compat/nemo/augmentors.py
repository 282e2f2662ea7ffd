"""NeMo's `augmentor` section as transforms."""

from collections.abc import Callable
from typing import Any

import numpy as np

from grainspeech import transforms
from grainspeech.base.errors import GrainspeechError
from grainspeech.compat.nemo.section import Section
from grainspeech.corpus.corpus import Corpus
from grainspeech.transforms.base import Transform

Maker = Callable[[Callable[[list[Any]], Corpus]], Transform]  # waits for a way to convert a manifest


def read_augmentors(section: Section) -> list[Maker]:
    """Takes every key first, so that nothing is converted for a config that will be refused."""
    augmentors = section.take("augmentor", {})
    section.inner(augmentors, "augmentor")  # refuses what is not a mapping
    makers = []
    for name, keys in augmentors.items():
        if name not in _READERS:
            section.unhonoured.append(f"augmentor.{name}")
            continue
        options = section.inner(keys, f"augmentor.{name}")
        options.accept("rng")  # draws are keyed by the loader's seed
        makers.append(_maker(*_READERS[name](options), options))
        options.finish()
    return makers


def _maker(kind: type[Transform], arguments: dict[str, Any], options: Section) -> Maker:
    arguments["p"] = options.require("prob")
    if kind not in (transforms.Noise, transforms.TiledNoise, transforms.Impulse):
        made = kind(**arguments)
        return lambda convert: made
    inputs = [options.require("manifest_path"), options.take("audio_tar_filepaths", [])]
    options.accept("shuffle_n")
    options.accept("shard_strategy")
    return lambda convert: kind(**arguments, corpus=convert(inputs))


def _speed(options: Section) -> tuple[type[Transform], dict[str, Any]]:
    options.accept("sr")
    options.accept("resample_type")  # soxr at high quality stands in for each
    (low, high) = options.range("speed_rate", 0.9, 1.1)
    count = options.take("num_rates", 5)
    if not all(isinstance(rate, int | float) and rate > 0 for rate in (low, high)) or not isinstance(count, int):
        raise GrainspeechError("augmentor.speed: the rates must be numbers above 0, and num_rates a whole number.")
    rates = np.linspace(low, high, count if count > 0 else 2)
    # NeMo's rate makes audio that many times longer.
    return transforms.Speed, {"factors": (1 / rates).tolist(), "continuous": count <= 0}


def _tiled_noise(options: Section) -> tuple[type[Transform], dict[str, Any]]:
    options.accept("epsilon")  # it only scales silence
    levels = {
        "snr": options.range("snr_db", 10, 50),
        "snr_choices": options.take("snr_samples"),
        "db": options.take("norm_to_db"),
    }
    return transforms.TiledNoise, levels


_READERS: dict[str, Callable[[Section], tuple[type[Transform], dict[str, Any]]]] = {
    "gain": lambda keys: (transforms.Gain, {"db": keys.range("gain_dbfs", -10, 10)}),
    "shift": lambda keys: (transforms.Shift, {"ms": keys.range("shift_ms", -5, 5)}),
    "silence": lambda keys: (
        transforms.Silence,
        {
            "start": keys.range("start_silence_secs", 0, 0),
            "end": keys.range("end_silence_secs", 0, 0),
            "value": keys.take("value", 0),
        },
    ),
    "white_noise": lambda keys: (transforms.WhiteNoise, {"db": keys.range("level", -90, -46)}),
    "speed": _speed,
    "impulse": lambda keys: (
        transforms.Impulse,
        {"normalize": keys.take("normalize_impulse", False), "shift": keys.take("shift_impulse", False)},
    ),
    "noise": lambda keys: (
        transforms.Noise,
        {"snr": keys.range("snr_db", 10, 50), "max_gain_db": keys.take("max_gain_db", 300)},
    ),
    "noise_norm": _tiled_noise,
    "random_segment": lambda keys: (
        transforms.Segment,
        {
            "seconds": keys.take("duration_sec", 32),
            "pad": keys.take("pad_to_duration", False),
            "min_db": keys.take("min_rms_db"),
            "trials": keys.take("max_trials", 10),
        },
    ),
}
