# Windows of meetings, with the frames of the four speakers who talk most in each.
corpus:
  path: corpora/meetings
  windows: {seconds: 10, hop: 5}
batching:
  fixed: {size: 16}
fields:
  - features: {source: {fbank: {num_filters: 40}}, audio: {channels: 1}}
  - speakers: {count: 4, frame_rate: 12.5, order: arrival}
