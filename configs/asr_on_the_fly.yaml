# Lhotse's OnTheFlyFeatures: filter banks on the host, after a speed change.
corpus: corpora/train
batching:
  buckets: {seconds: 200}
fields:
  - features:
      source: {fbank: {num_filters: 80}}
      audio: {transforms: [speed]}
      transforms: [normalize, spec_augment]
  - intervals
  - tokens
