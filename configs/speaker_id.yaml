# Speaker embeddings: augmented random crops, in batches of P speakers by K utterances.
corpus:
  path: corpora/train
  filter: {min_duration: 0.5}  # seconds
  speeds: [0.9, 1.0, 1.1]
  crop: 3  # seconds, drawn anew each epoch
batching:
  groups: {groups: 4, size: 4, by: speaker}
fields:
  - audio:
      sample_rate: 16000
      channels: 1
      seconds: 3
      pad: tile  # an utterance that is shorter than the crop is repeated, and audio_lengths counts the repeats
      transforms:
        - white_noise: {db: [-70, -46], p: 0.5}
        # With corpora of room responses and of noise:
        # - impulse: {corpus: corpora/rirs, p: 0.3}
        # - noise: {corpus: corpora/musan, snr: [5, 20], p: 0.5}
  - label: {column: [speaker, speed], name: speaker}  # each speed is a speaker of its own
epochs: 10
