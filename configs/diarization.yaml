# Windows of meetings, with a mask of frames for each speaker.
corpus:
  path: corpora/meetings
  windows: {seconds: 10, hop: 5}
batching:
  fixed: {size: 16}
fields:
  - features: {source: {fbank: {num_filters: 40}}, audio: {channels: 1}}
  - mask: {per_speaker: true}
