# Codec tokens in the delay pattern with an end of speech, after another utterance of the speaker. No audio is read.
# First: gs.add_arrays("corpora/train", "codes", codes, frame_rate=50)
corpus:
  path: corpora/train
  with_partner: {name: voice, same: speaker, drop_alone: true}
batching:
  buckets: {frames: 20000}
fields:
  - codes: {array: codes, empty_id: 2048, end_id: 2049, prompt: voice, prompt_seconds: null}
  - tokens: {column: text}
  - tokens: {column: voice.text}
