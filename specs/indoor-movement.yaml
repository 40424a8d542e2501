# Whether a walk leads into another room, from the strength of four radio signals along the way.
# Data: Indoor User Movement Prediction from RSS data, Bacciu et al., 2014 (UCI). 314 walks of 19 to 129 steps.
name: indoor-movement
data:
  table: dataset/MovementAAL_target.csv  # a row for each walk
  download: https://raw.githubusercontent.com/jbrownlee/Datasets/e841d8538b4ffc4485863ab38a5e361043a52730/IndoorMovement.zip

inputs:
  walk:
    # Each walk's steps are in a file of their own. They are padded, and the model masks the padding.
    read:
      sequence:
        path: "dataset/MovementAAL_RSS_{#sequence_ID}.csv"
        columns: "#RSS_anchor1..RSS_anchor4"

outputs:
  changes_room:
    from: walk
    apply:
      - GaussianNoise: 0.2
      - Conv1D: {filters: 32, kernel_size: 5, padding: same, activation: relu}
      - GRU: 32  # its last state is that of the walk's last real step
      - Dropout: 0.3
      - Dense: {units: 1, activation: sigmoid}
    target: {category: {columns: class_label, positive: 1}}
    loss: binary_crossentropy
    metrics: [accuracy, AUC]

train:
  epochs: 60
  optimizer: {Adam: 0.005}
