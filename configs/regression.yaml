# One number for each utterance, such as a quality score.
corpus: corpora/train
batching:
  buckets: {seconds: 200}
fields:
  - audio:
      transforms:
        - trim: {db: 60}
        - normalize: {db: -25}
  - label: {column: score, kind: regression}
