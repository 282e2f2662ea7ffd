# Keyword spotting: clips of one fixed length, with every word equally often. The scripts in examples/ use it.
corpus: corpora/fsdd/train
batching:
  balanced: {size: 32, by: label}
fields:
  - audio:
      sample_rate: 8000
      seconds: 1
      transforms:
        - shift: {ms: [-100, 0]}  # negative delays the word
        - gain: {db: [-6, 6]}
  - label: {column: label}
epochs: 8
