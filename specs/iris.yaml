# Two inputs, one for the flowers' lengths and one for their widths, joined to name the species.
# The data comes with scikit-learn: `graphdsl train iris` downloads nothing.
name: iris
data: {dataset: sklearn/iris, validation: 0.2}

# Numbers are standardised, by the training rows alone.
inputs:
  lengths: {shape: [2], read: {number: [sepal length (cm), petal length (cm)]}}
  widths: {shape: [2], read: {number: [sepal width (cm), petal width (cm)]}}

layers:
  by_length: {from: lengths, apply: {Dense: {units: 4, activation: relu}}}
  by_width: {from: widths, apply: {Dense: {units: 4, activation: relu}}}

outputs:
  species:
    from: [by_length, by_width]
    apply:
      - Concatenate
      - Dense: {units: 3, activation: softmax}
    target: {category: target}
    loss: categorical_crossentropy
    metrics: [accuracy]

# Train until the validation loss stops falling, and keep the best epoch.
train:
  optimizer: adam
  epochs: 10000
  callbacks:
    - EarlyStopping: {patience: 5, restore_best_weights: true}
