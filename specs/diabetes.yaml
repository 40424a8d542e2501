# A yes-or-no question on a table: one sigmoid unit under binary cross-entropy.
# Data: Pima Indians diabetes (Smith et al., 1988).
name: diabetes
data:
  table:
    path: pima-indians-diabetes.csv
    # The file has no header, so the spec names its columns.
    columns: [pregnancies, glucose, pressure, skin, insulin, bmi, pedigree, age, diabetes]
  download: https://raw.githubusercontent.com/jbrownlee/Datasets/d20fcb6402ae34e653d4513b00f39257bb37ed7f/pima-indians-diabetes.csv
  validation: 0
  test: 78  # rows

inputs:
  patient: {shape: [8], read: {number: pregnancies..age}}

outputs:
  diabetes:
    from: patient
    apply:
      - Dense: {units: 8, activation: relu}
        repeat: 2
      - Dense: {units: 1, activation: sigmoid}
    target: {category: diabetes}
    loss: binary_crossentropy
    metrics: [accuracy]

train: {epochs: 10, batch_size: 10}
