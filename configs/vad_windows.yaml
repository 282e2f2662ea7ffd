# Voice activity on short windows, each with the label of its recording. Windows shuffle across recordings.
corpus:
  path: corpora/train
  windows: {seconds: 0.63, hop: 0.08, last: align}
batching:
  fixed: {size: 256}
fields:
  - audio
  - label: {column: label}
