# Lhotse's PrecomputedFeatures. First: grainspeech features corpora/train; grainspeech stats corpora/train stats.json
corpus: corpora/train
batching:
  buckets: {seconds: 200}
fields:
  - features:
      source: features
      transforms: [global_normalize: {path: stats.json}]
  - intervals
  - tokens
