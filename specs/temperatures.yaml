# The lowest temperature of each of the next three days, from the last four weeks and the time of year.
# Data: daily minimum temperatures in Melbourne, 1981 to 1990, from the Australian Bureau of Meteorology.
name: temperatures
data:
  table: daily-min-temperatures.csv
  download: https://raw.githubusercontent.com/jbrownlee/Datasets/d20fcb6402ae34e653d4513b00f39257bb37ed7f/daily-min-temperatures.csv
  split: {time: Date}  # the latest rows test, and those before them validate; add `group` for several series

inputs:
  history:
    read: {window: {columns: Temp, length: 28}}  # up to and including the row's own day
  season:
    read: {date: {column: Date, parts: [yearday]}}  # a sine and a cosine

layers:
  trend: {from: history, apply: {GRU: 16}}

outputs:
  forecast:
    from: [trend, season]
    apply:
      - Concatenate
      - Dense: {units: 16, activation: relu}
      - Dense: 3
    target: {window: {columns: Temp, length: 3, ahead: 1, scale: standard}}  # predicted in degrees
    loss: mse
    metrics: [mae]

train:
  epochs: 100
  callbacks:
    - EarlyStopping: {patience: 8, restore_best_weights: true}
