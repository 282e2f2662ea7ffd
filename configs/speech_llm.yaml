# Conversations about a recording, packed into rows of tokens.
corpus:
  path: corpora/train
  filter: {max_duration: 30}
batching:
  packed: {tokens: 2048, rows: 4}
fields:
  - features:
      name: audio
      source: {whisper_log_mel: {features: 128}}  # Qwen2-Audio has 128 bins
      audio: {name: waveform, channels: 1, optional: true}
  - chat:
      tokenizer: Qwen/Qwen2-Audio-7B-Instruct
      messages:
        - {role: user, content: "{audio}Write down what is said."}
        - {role: assistant, content: "{text}"}
