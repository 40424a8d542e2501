# Whether someone earns over $50,000, from a table of mixed columns: numbers, one-hot labels and embedded labels.
# Data: Becker and Kohavi, "Adult", UCI Machine Learning Repository. It has no header, and `?` for a missing cell.
# Training warns of identical rows: here they are different people who gave the same answers.
name: census
data:
  table:
    path: adult-train.csv
    columns: [age, employer, weight, education, school_years, marriage, occupation, relationship, race, sex,
              gains, losses, hours, country, income]
  download: https://raw.githubusercontent.com/jbrownlee/Datasets/d20fcb6402ae34e653d4513b00f39257bb37ed7f/adult-train.csv
  derive: {log_gains: log(1 + gains), log_losses: log(1 + losses)}  # most are 0, and a few are huge

# No shapes are given: the training rows decide how many labels there are.
inputs:
  plain:
    read:
      - number: [age, school_years, hours, gains..losses, log_gains, log_losses]  # standardised
      - category: [employer, marriage, relationship]  # one-hot
  coded:
    # An id for each label, in a separate range for each column. Rare and unseen labels are 0.
    read: {category: {columns: [education, occupation, country], as: index, min_count: 20}}

layers:
  embedded:
    from: coded
    apply:
      - Embedding: {input_dim: $vocabulary, output_dim: 4}
      - Flatten

outputs:
  income:
    from: [plain, embedded]
    apply:
      - Concatenate
      - Dense: {units: 64, activation: relu}
      - Dropout: 0.2
      - Dense: {units: 1, activation: sigmoid}
    target: {category: {columns: income, positive: ">50K"}}
    loss: binary_crossentropy
    metrics: [accuracy, AUC]

train:
  epochs: 100
  batch_size: 128
  callbacks:
    - EarlyStopping: {patience: 5, restore_best_weights: true}
