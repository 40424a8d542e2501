# The price of a house in dollars, from a table of its attributes and four photos.
# Data: Ahmed and Moustafa, "House price estimation from visual and textual features", 2016.
name: houses
data:
  table: {path: HousesInfo.txt, columns: [bedrooms, bathrooms, area, zipcode, price]}
  download: https://github.com/emanhamed/Houses-dataset/archive/5e148219500558089cf5cf121b626b17fdde9b92.zip
  where: count(zipcode) >= 25  # leaves 362 houses
  validation: 0
  test: 0.25

inputs:
  attributes:
    shape: [10]  # seven zip codes, one-hot, and three numbers
    read:
      - category: zipcode
      - number: {columns: [bedrooms, bathrooms, area], scale: minmax}
  photos:
    shape: [64, 64, 3]  # a montage of four tiles; {row} is the house's line in the table
    read:
      image:
        grid:
          - ["{row}_bathroom.jpg", "{row}_bedroom.jpg"]
          - ["{row}_kitchen.jpg", "{row}_frontal.jpg"]

# A block is a step with arguments. Each use gets new weights.
blocks:
  conv:
    args: [filters]
    apply:
      - Conv2D: {filters: $filters, kernel_size: 3, padding: same, activation: relu}
      - BatchNormalization
      - MaxPooling2D

layers:
  mlp:
    from: attributes
    apply:
      - Dense: {units: 8, activation: relu}
      - Dense: {units: 4, activation: relu}
  cnn:
    from: photos
    apply:
      - conv: $n
        each: {n: [16, 32, 64]}
      - Flatten
      - Dense: {units: 16, activation: relu}
      - BatchNormalization
      - Dropout: 0.5
      - Dense: {units: 4, activation: relu}

outputs:
  price:
    from: [mlp, cnn]
    apply:
      - Concatenate
      - Dense: {units: 4, activation: relu}
      - Dense: 1
    target: {number: {columns: price, scale: max}}  # learned in 0..1, predicted in dollars
    loss: mean_absolute_percentage_error

train:
  optimizer:
    Adam:
      learning_rate:
        InverseTimeDecay: {initial_learning_rate: 1e-3, decay_steps: 1, decay_rate: 5e-6}
  epochs: 200
  batch_size: 8
