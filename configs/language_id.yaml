# Language identification on whole utterances, bucketed by length.
corpus:
  path: corpora/train
  filter: {min_duration: 0.1, max_duration: 20}  # seconds
batching:
  buckets:
    seconds: 200  # of padded audio in one global batch
    shapes: 8     # so a jitted step compiles at most 8 times
fields:
  - audio: {sample_rate: 16000, channels: 1}
  - label: {column: lang}
seed: 0
epochs: 10
