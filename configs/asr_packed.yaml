# One shape for the whole corpus: utterances share rows of a minute.
corpus: corpora/train
batching:
  packed: {seconds: 60, rows: 8, regroup: true}
fields: [audio, tokens]
