# Plain VITS, on a corpus at 22,050 Hz. First: grainspeech features corpora/vctk --kind vits_spectrogram --name spec
corpus: corpora/vctk
batching:
  vits: {batch_size: 64, boundaries: [16, 300, 400, 500, 600, 700, 800, 900, 1000], shapes: 8}
fields:
  - tokens: {blank_id: 0}
  - aligned: {arrays: [spec, audio]}
  - label: {column: speaker}
