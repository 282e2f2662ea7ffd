"""Compiles each front end with its rows split over meshes of the given sizes, and prints what the programs hold."""

import json
import re
import sys

import numpy as np

from grainspeech import features

FBANK, NORMALIZE, AUGMENT = features.Fbank(dither=1e-5), features.Normalize(), features.SpecAugment(time_warp_factor=5)


def augmented(audio, lengths, seeds):
    return AUGMENT(*NORMALIZE(*FBANK(audio, lengths, seeds)), seeds)[0]


def plain(front_end):
    return lambda audio, lengths, seeds: front_end(audio, lengths)[0]


FRONT_ENDS = {
    "Fbank": plain(features.Fbank()),
    "Mfcc": plain(features.Mfcc()),
    "NemoLogMel": plain(features.NemoLogMel(dither=0)),
    "WhisperLogMel": plain(features.WhisperLogMel(seconds=1)),
    "VitsSpectrogram": plain(features.VitsSpectrogram(mels=20)),
    "SpecAugment": augmented,
}


def describe(function, devices):
    random, rows = np.random.default_rng(0), 2 * devices
    given = random.uniform(-0.3, 0.3, (rows, 8000)).astype("f"), *random.integers(4000, 8000, (2, rows), np.int32)
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:devices]), ("data",))
    placed = jax.device_put(given, jax.NamedSharding(mesh, jax.P("data")))
    program = jax.jit(function).lower(*placed).compile()
    used = program.memory_analysis()
    return {
        "operations": sorted(set(re.findall(r" ([a-z-]+)\(", program.as_text()))),
        "bytes": used.temp_size_in_bytes + used.output_size_in_bytes,
        "error": float(np.abs(program(*placed) - function(*given)).max()),
    }


if __name__ == "__main__":
    import jax

    functions = FRONT_ENDS | {"a sum over rows": lambda audio, lengths, seeds: audio - audio.sum(axis=0)}
    print(json.dumps({name: {n: describe(one, int(n)) for n in sys.argv[1:]} for name, one in functions.items()}))
