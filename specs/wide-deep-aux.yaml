# Wide and deep with a second output, which makes the deep branch learn something of use by itself.
# Data: California housing (Pace and Barry, 1997), which scikit-learn downloads once.
name: wide-deep-aux
data: {dataset: sklearn/california_housing, validation: 0.1875, test: 0.25}

inputs:
  wide: {shape: [5], read: {number: MedInc..Population}}
  deep: {shape: [6], read: {number: AveRooms..Longitude}}  # two inputs may read the same columns

layers:
  hidden:
    from: deep
    apply:
      - Dense: {units: 30, activation: relu}
        repeat: 2

outputs:
  main:
    from: [wide, hidden]
    apply: [Concatenate, Dense: 1]
    target: {number: MedHouseVal}
    loss: mse
    loss_weight: 0.9
  aux:
    from: hidden
    apply: {Dense: 1}
    target: {number: MedHouseVal}
    loss: mse
    loss_weight: 0.1

train:
  optimizer: {SGD: 1e-3}
  epochs: 20
