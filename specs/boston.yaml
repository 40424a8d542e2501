# Regression on a small table: house prices in thousands of dollars.
# Data: Boston housing (Harrison and Rubinfeld, 1978). Its column `b` encodes race: use it to learn, not to decide.
name: boston
data:
  table:
    path: housing.data  # separated by runs of spaces, with no header
    columns: [crim, zn, indus, chas, nox, rm, age, dis, rad, tax, ptratio, b, lstat, medv]
  download: https://raw.githubusercontent.com/jbrownlee/Datasets/d20fcb6402ae34e653d4513b00f39257bb37ed7f/housing.data
  validation: 0
  test: 102  # rows

inputs:
  town: {shape: [13], read: {number: crim..lstat}}

outputs:
  price:
    from: town
    apply:
      - Dense: {units: $n, activation: relu}
        each: {n: [32, 32]}
      - Dense: 1
    target: {number: medv}
    loss: mse
    metrics: [mae]

train: {epochs: 80, batch_size: 16}
