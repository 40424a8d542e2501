# House values from eight numbers. The input skips past the hidden layers and joins them at the end.
# Data: California housing (Pace and Barry, 1997), which scikit-learn downloads once.
name: residual
data: {dataset: sklearn/california_housing, validation: 0.1875, test: 0.25}

inputs:
  district: {shape: [8], read: {number: MedInc..Longitude}}  # a..b is every column from a to b

layers:
  hidden:
    from: district
    apply:
      - Dense: {units: 30, activation: relu}
        repeat: 2

outputs:
  value:
    from: [district, hidden]
    apply: [Concatenate, Dense: 1]
    target: {number: MedHouseVal}
    loss: mse

train:
  optimizer: {SGD: 1e-3}
  epochs: 20
