# Frame-level voice activity on crops: the column holds a 0 or 1 for each 20 ms, as in "0 0 1 1 1 0".
corpus:
  path: corpora/train
  crop: 4
batching:
  fixed: {size: 32}
fields:
  - audio
  - label: {column: frames, kind: class_sequence, vocabulary: [0, 1], frame_rate: 50}
