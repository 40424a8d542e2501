# Handwritten digits through one hidden layer. After training: `graphdsl predict runs/mnist digit.png`.
# Data: MNIST (LeCun, Cortes and Burges), as its four IDX files.
name: mnist
data:
  arrays: {image: train-images-idx3-ubyte.gz, label: train-labels-idx1-ubyte.gz}
  test:  # a source of its own, rather than a share of the rows
    arrays: {image: t10k-images-idx3-ubyte.gz, label: t10k-labels-idx1-ubyte.gz}
  validation: 0
  download:
    - https://storage.googleapis.com/cvdf-datasets/mnist/train-images-idx3-ubyte.gz
    - https://storage.googleapis.com/cvdf-datasets/mnist/train-labels-idx1-ubyte.gz
    - https://storage.googleapis.com/cvdf-datasets/mnist/t10k-images-idx3-ubyte.gz
    - https://storage.googleapis.com/cvdf-datasets/mnist/t10k-labels-idx1-ubyte.gz

inputs:
  pixels: {shape: [28, 28], read: {image: image}}  # scaled to 0..1

outputs:
  digit:
    from: pixels
    apply:
      - Flatten
      - Dense: {units: 784, activation: relu, kernel_initializer: random_normal}
      - Dense: {units: 10, activation: softmax, kernel_initializer: random_normal}
    target: {category: label}
    loss: categorical_crossentropy
    metrics: [accuracy]

train: {epochs: 10, batch_size: 200}
