# Clips of one speaker, joined into 30 s windows, sometimes with timestamps and the text before.
corpus:
  path: corpora/train
  filter: {max_duration: 30}
  join: {seconds: 30, by: [speaker, lang]}
batching:
  fixed: {size: 16}
fields:
  - features: {source: {whisper_log_mel: {}}, audio: {channels: 1}}
  - whisper: {tokenizer: openai/whisper-tiny, language: lang, timestamps: 0.2, previous_text: 0.2}
