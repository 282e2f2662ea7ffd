# Codec tokens in the delay pattern, after 3 s of another utterance of the speaker. No audio is read.
# First: gs.add_arrays("corpora/train", "codes", codes, frame_rate=50)
corpus:
  path: corpora/train
  with_partner: {name: voice, same: speaker, drop_alone: true}
batching:
  buckets: {frames: 20000}
fields:
  - codes: {array: codes, empty_id: 2048, prompt: voice, prompt_seconds: 3}
  - tokens: {column: text}
