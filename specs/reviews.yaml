# Whether a film review is for or against, from text files in a folder for each class.
# Data: Pang and Lee, "A sentimental education", 2004 (polarity dataset 2.0).
#   graphdsl train reviews --data FOLDER    trains on your own folders of .txt files
name: reviews
data:
  files: "{label}/*.txt"  # a row for each file, with the columns `path` and `label`
  download: https://www.cs.cornell.edu/people/pabo/movie-review-data/review_polarity.tar.gz

inputs:
  words:
    shape: [1000]  # longer reviews are cut, and shorter ones padded with id 0
    read: {text: {path: "{path}", max_tokens: 10000}}  # for text in a table, write `text: COLUMN`

outputs:
  verdict:
    from: words
    apply:
      - Embedding: {input_dim: $vocabulary, output_dim: 16, mask_zero: true}
      - GlobalAveragePooling1D  # the mask keeps the padding out of the mean
      - Dropout: 0.3
      - Dense: {units: $target, activation: softmax}
    target: {category: label}
    loss: sparse_categorical_crossentropy
    metrics: [accuracy]

train:
  optimizer: {Adam: 0.005}
  epochs: 100
  callbacks:
    - EarlyStopping: {patience: 5, restore_best_weights: true}
