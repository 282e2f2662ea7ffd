# Three speeds, and sometimes a bad line. The batch says what was drawn.
corpus:
  path: corpora/train
  speeds: [0.9, 1.0, 1.1]
batching:
  buckets: {seconds: 200}
fields:
  - audio:
      report: true
      transforms:
        - gain: {db: [-6, 6]}
        - one_of: {p: 0.5, transforms: [low_pass, telephone, clip, {codec: {codecs: [opus, gsm]}}]}
        - packet_loss: {share: [0, 0.1], burst: 2, p: 0.2}
  - tokens: {column: text}
