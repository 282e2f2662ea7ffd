# Two speakers, mixed anew in each epoch, with the scaled sources as targets.
corpus:
  path: corpora/train
  crop: 4
  with_partner: {name: other, different: speaker}
batching:
  fixed: {size: 8}
fields:
  - audio: {channels: 1}
  - audio: {name: other, stream: other, channels: 1}
  - mixture: {sources: [audio, other], report: true}
