# Two inputs of different widths, each narrowed by a branch of its own, then joined.
# It has no data: build it, or pass `--data` an .npz with the arrays `small`, `large` and `score`.
name: two-branch

inputs:
  small: {shape: [32]}
  large: {shape: [128]}

blocks:
  funnel:
    args: [widths]
    apply:
      - Dense: {units: $n, activation: relu}
        each: {n: $widths}

layers:
  shallow: {from: small, apply: {funnel: [8, 4]}}
  deep: {from: large, apply: {funnel: [64, 32, 4]}}

outputs:
  score:
    from: [shallow, deep]
    apply: [Concatenate, funnel: [2], Dense: 1]
    loss: mse
