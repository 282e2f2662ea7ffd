# Frame-level voice activity: the column holds a 0 or 1 for each frame, as in "0 0 1 1 1 0".
corpus: corpora/train
batching:
  buckets: {seconds: 200}
fields:
  - audio
  - label: {column: frames, kind: class_sequence, vocabulary: [0, 1]}
