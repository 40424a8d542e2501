# Transfer learning: a network trained on ImageNet learns new classes from a folder of photos for each.
# Data: TensorFlow's flower photos, five kinds, under Creative Commons licences. Keras downloads the weights.
#   graphdsl train flowers --data FOLDER    trains on your own class folders
name: flowers
data:
  files: "{label}/*.jpg"  # a row for each photo, with the columns `path` and `label`
  download: https://storage.googleapis.com/download.tensorflow.org/example_images/flower_photos.tgz

inputs:
  # An image that leads to an application gets that application's own preprocessing.
  photo: {shape: [160, 160, 3], read: {image: path}}

layers:
  varied: {from: photo, apply: {RandomFlip: horizontal}}  # only while training
  backbone:
    from: varied
    apply:
      - applications.MobileNetV2: {include_top: false, weights: imagenet, pooling: avg}

outputs:
  kind:
    from: backbone
    apply:
      - Dropout: 0.2
      - Dense: {units: $target, activation: softmax}
    target: {category: label}
    loss: sparse_categorical_crossentropy
    metrics: [accuracy]

train:
  stages:
    # First the new head alone. Then the last blocks too, gently, with their batch statistics left as they are.
    - {epochs: 5, freeze: [backbone]}
    - epochs: 5
      freeze: [backbone, "!backbone.block_1[4-6]_*", backbone.BatchNormalization]
      optimizer: {Adam: 1e-5}
