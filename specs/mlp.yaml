# The smallest useful spec: one input, two hidden layers, one output.
# It has no data: build it, or pass `--data` an .npz with the arrays `x` and `y`.
name: mlp

inputs:
  x: {shape: [10]}  # without the batch axis

outputs:
  y:
    from: x
    apply:
      - Dense: {units: 8, activation: relu}
      - Dense: {units: 4, activation: relu}
      - Dense: 1  # a bare value fills the first argument, `units`
    loss: mse
