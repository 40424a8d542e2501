# Iris again, with a branch for the sepal and one for the petal, summed rather than joined.
# Add needs branches of one width; `graphdsl check` says so if they differ.
name: iris-add
data: {dataset: sklearn/iris, validation: 0.2}

params: {width: 4}

inputs:
  sepal: {shape: [2], read: {number: [sepal length (cm), sepal width (cm)]}}
  petal: {shape: [2], read: {number: [petal length (cm), petal width (cm)]}}

layers:
  by_sepal: {from: sepal, apply: {Dense: {units: $width, activation: relu}}}
  by_petal: {from: petal, apply: {Dense: {units: $width, activation: relu}}}

outputs:
  species:
    from: [by_sepal, by_petal]
    apply:
      - Add
      - Dense: {units: 3, activation: softmax}
    target: {category: target}
    loss: categorical_crossentropy
    metrics: [accuracy]

train:
  epochs: 10000
  callbacks:
    - EarlyStopping: {patience: 5, restore_best_weights: true}
