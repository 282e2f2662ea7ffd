# The same random stretch of noisy and clean speech.
# First: grainspeech convert train.jsonl corpora/noisy --stream clean=clean_filepath
corpus:
  path: corpora/noisy
  crop: 2
batching:
  fixed: {size: 16}
fields:
  - audio: {name: noisy}
  - audio: {name: clean, stream: clean}
