# Mega-TTS 2 and HierSpeech++.
# First: grainspeech convert train.txt corpora/tts --format tts; grainspeech prepare corpora/tts
corpus:
  path: corpora/tts
  tts_select: {min_wav_len: 1, max_wav_len: 18}
batching:
  buckets: {seconds: 200}
fields:
  - phonemes  # or {symbols: symbols.json}
  - aligned: {arrays: [w2v, mel, pitch], stride: 8}
  - durations
  - reference: {same_speaker: true}
