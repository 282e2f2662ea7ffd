# HuBERT's crops, cluster ids and span masks. For wav2vec2, leave out the array and add `negatives: 100`.
corpus:
  path: corpora/train
  filter: {min_duration: 1}
  crop: 15.6
batching:
  buckets: {seconds: 90}
fields:
  - audio: {sample_rate: 16000, channels: 1}
  - array: {array: km, frame_rate: 50, dtype: int32, pad_value: -100}
  - span_mask: {share: 0.8}
