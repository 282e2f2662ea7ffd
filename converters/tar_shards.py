"""Converts a NeMo tarred set: python converters/tar_shards.py tarred/tarred_audio_manifest.json corpora/train

Shards that do not lie beside the manifest are named with --tars 'elsewhere/audio_{0..511}.tar'.
"""

import argparse
import sys

import grainspeech as gs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("manifest", help="or a pattern of sharded manifests")
parser.add_argument("output")
parser.add_argument("--tars", nargs="+", default=[])
parser.add_argument("--sample-rate", type=int)
options = parser.parse_args()

try:
    inputs = [options.manifest, *options.tars]
    print(gs.convert(inputs, options.output, format="nemo", sample_rate=options.sample_rate))
except gs.GrainspeechError as error:
    sys.exit(f"Error: {error}")
