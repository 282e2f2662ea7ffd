# Audio and characters. Features are left to the train step, as in examples/ctc_jax.py.
corpus:
  path: corpora/train
  filter:
    max_duration: 30
    tokens: {column: text}
    where: 0 < tokens and tokens_per_second < 30
batching:
  buckets: {seconds: 600, shapes: 12, rows_multiple: 8, quadratic: 30}
fields:
  - audio: {sample_rate: 16000, dtype: int16}  # front ends take int16, which halves the transfer
  - tokens: {column: text}  # or tokenizer: bpe.model
  - seeds  # for SpecAugment
