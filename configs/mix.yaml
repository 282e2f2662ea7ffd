# Three corpora by hours of audio, with more of the last towards the end of training.
corpus:
  mix:
    corpora: [corpora/books, corpora/calls, corpora/commands]
    weights: [0.6, 0.3, 0.1]
    by: hours
    order: shuffled
    schedule: {200000: [0.3, 0.3, 0.4]}
  filter: {max_duration: 30}
batching:
  buckets: {seconds: 200}
fields: [audio: {sample_rate: 16000, channels: 1}, tokens]
steps_per_epoch: 50
