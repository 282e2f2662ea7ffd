# Speaker verification trials. Convert the list itself (grainspeech convert trials.txt corpora/trials), or use
# any corpus that has its recordings.
corpus:
  path: corpora/trials
  pairs: {trials: trials.txt}
batching:
  buckets: {seconds: 200}  # for each of the two sides
fields:
  - audio
  - audio: {name: audio2, stream: audio2}
  - label: {column: label, vocabulary: [0, 1]}
shuffle: false
