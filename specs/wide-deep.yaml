# Wide and deep: five columns go straight to the output, and six go through two hidden layers.
# Data: California housing (Pace and Barry, 1997), which scikit-learn downloads once.
name: wide-deep
data: {dataset: sklearn/california_housing, validation: 0.1875, test: 0.25}
params: {width: 30, depth: 2, rate: 1e-3}

inputs:
  wide: {shape: [5], read: {number: MedInc..Population}}
  deep: {shape: [6], read: {number: AveRooms..Longitude}}  # two inputs may read the same columns

layers:
  hidden:
    from: deep
    apply:
      - Dense: {units: $width, activation: relu}
        repeat: $depth

outputs:
  value:
    from: [wide, hidden]
    apply: [Concatenate, Dense: 1]
    target: {number: MedHouseVal}
    loss: mse

train:
  optimizer: {SGD: $rate}
  epochs: 20

tune:  # for `graphdsl tune wide-deep`
  trials: 30
  space:
    params.width: [15, 30, 60]
    params.depth: {int: [1, 3]}
    params.rate: {log: [3e-4, 3e-2]}
