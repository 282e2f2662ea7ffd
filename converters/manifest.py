"""Converts NeMo JSONL manifests: python converters/manifest.py train.jsonl corpora/train

The same as `grainspeech convert`, as a script to copy and change.
"""

import argparse
import sys

import grainspeech as gs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("manifests", nargs="+")
parser.add_argument("output")
parser.add_argument("--sample-rate", type=int)
options = parser.parse_args()

try:
    print(gs.convert(options.manifests, options.output, format="nemo", sample_rate=options.sample_rate))
except gs.GrainspeechError as error:
    sys.exit(f"Error: {error}")
