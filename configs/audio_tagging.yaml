# Any number of tags for each clip, as a multi-hot vector. The column holds text such as "speech,music", or lists.
corpus: corpora/train
batching:
  fixed: {size: 32}
fields:
  - audio: {seconds: 10, dtype: int16}  # half the bytes to transfer; divide by 32768 on the device
  - label: {column: tags, kind: multi_hot, delimiter: ","}
