# A random mel segment with exactly its waveform, as for HiFi-GAN.
# First: grainspeech features corpora/lj --kind vits_spectrogram --set mels=80 --set fmax=8000 --name mel
corpus: corpora/lj
batching:
  fixed: {size: 16}
fields:
  - aligned: {arrays: [mel, audio], crop: 32}
