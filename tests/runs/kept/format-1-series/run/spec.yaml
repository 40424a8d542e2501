name: series
data:
  table: days.csv
  split: {time: day}
  folder: ..
inputs:
  past:
    read:
      window: {columns: level, length: 4}
  clock:
    read:
      date:
        column: day
        parts: [hour]
  scan:
    shape: [2, 2, 1]
    read: {image: scan}
layers:
  flat: {from: past, apply: Flatten}
outputs:
  next:
    from: [flat, clock]
    apply:
      - Concatenate
      - {Dense: 1}
    target:
      window: {columns: level, length: 1}
    loss: mse
  mask:
    from: scan
    apply:
      Dense: {units: 1, activation: sigmoid}
    target: {image: mask}
    loss: dice
    class_weight: balanced
train: {epochs: 100000}
