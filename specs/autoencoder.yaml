# Squeezes scikit-learn's 8 by 8 digits into a few numbers and draws them again. Its data needs no download.
# It shows a target that is an input, and an output that has no loss and is only computed.
name: autoencoder
params: {code_size: 8}
data: {dataset: sklearn/digits}

inputs:
  pixels:
    shape: [64]
    read: {number: {columns: pixel_0_0..pixel_7_7, scale: max}}

outputs:
  # `predict` gives each row's code too, and any node may read an output.
  code:
    from: pixels
    apply:
      - Dense: {units: 64, activation: relu}
      - Dense: $code_size
  redrawn:
    from: code
    apply:
      - Dense: {units: 64, activation: relu}
      - Dense: {units: 64, activation: sigmoid}
    target: {input: pixels}
    loss: mean_squared_error

train: {epochs: 100}
