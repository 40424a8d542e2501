# residual widths
inputs: {image: {shape: [32, 32, 16]}}
blocks:
  residual:
    layers:
      main: {from: x, apply: {Conv2D: {filters: 32, kernel_size: 3, padding: same}}}
      skip: {from: x}
      sum: {from: [main, skip], apply: Add}
outputs:
  y: {from: image, apply: [residual, residual, Flatten, Dense: 1]}
---
# independent mistakes in one run
inputs: {x: {shape: [8, 8, 3]}}
layers:
  a: {from: x, apply: [Conv2D: {filters: 2.5, kernel_size: 3, padding: sane}, Dropout: 20]}
  b: {from: x, apply: [Conv1D: {filters: 2, kernel_size: 3}, MaxPooling2D, Dense: 0]}
outputs:
  y: {from: [a, b], apply: [Concatenate, Flatten, Dense: 3], loss: categorical_crossentropy}
---
# pooled to nothing
inputs: {x: {shape: [8, 8, 1]}}
outputs:
  y: {from: x, apply: [{MaxPooling2D: 2, repeat: 6}, Flatten]}
---
# reshaping
inputs: {x: {shape: [6, 5]}}
outputs:
  a: {from: x, apply: {Reshape: [4, 8]}}
  b: {from: x, apply: {Permute: [1, 0]}}
  c: {compute: "x[:, 6]"}
  d: {compute: "x[:, 3:3]"}
  e: {from: x, apply: {Cropping1D: 3}}
---
# recurrent layers
inputs: {x: {shape: [6, 5]}}
layers:
  encoder: {from: x, apply: {LSTM: {units: 4, return_state: true}}}
  plain: {from: x, apply: {GRU: 4}}
outputs:
  stacked: {from: x, apply: [LSTM: 4, LSTM: 4]}
  past: {from: encoder.3, apply: {Dense: 1}}
  stateless: {from: plain.1, apply: {Dense: 1}}
  narrow: {from: {sequences: x, initial_state: [encoder.1, encoder.2]}, apply: {LSTM: 8}}
  extra: {from: {sequences: x, initial_state: [encoder.1, encoder.2]}, apply: {GRU: 4}}
  dense: {from: x, apply: {Bidirectional: {Dense: 4}}}
  clipped: {from: x, apply: {Bidirectional: {GRU: {units: 4, dropout: 1.5}}}}
---
# a shared step on two widths
inputs: {left: {shape: [4, 4]}, right: {shape: [5, 5]}}
shared: {tower: [Flatten, Dense: 8, Dense: 2]}
layers:
  a: {from: left, apply: tower}
  b: {from: right, apply: tower}
outputs:
  y: {from: [a, b], apply: Subtract}
---
# a shared LayerNormalization on two ranks
inputs: {row: {shape: [3]}, rows: {shape: [3, 3]}}
shared: {norm: LayerNormalization}
outputs:
  a: {from: row, apply: norm}
  b: {from: rows, apply: norm}
---
# a free axis under weights
inputs: {x: {shape: [null, 4]}}
outputs:
  y: {from: x, apply: [Flatten, Dense: 1]}
---
# a mistake inside a wrapped block
inputs: {clips: {shape: [5, 8, 3]}}
blocks:
  frame: {apply: [Conv2D: {filters: 4, kernel_size: 3}, Flatten]}
outputs:
  y: {from: clips, apply: {TimeDistributed: {layer: frame}}}
---
# late values
inputs: {x: {shape: [4]}}
outputs:
  a: {from: x, apply: {Dense: "$x.shape[3]"}}
  b: {from: x, apply: {Dense: "$x.shape[0] - 4"}}
---
# the batch axis
inputs: {a: {shape: [4]}, b: {shape: [4]}}
outputs:
  centred: {compute: a - mean(a)}
  first: {compute: "a[0]"}
  scaled: {compute: "a / sum(b, axis=-1)"}
  stacked: {from: [a, b], apply: ops.stack}
  folded: {from: a, apply: {ops.reshape: [-1, 2]}}
  soft: {from: a, apply: {Softmax: {axis: 0}}}
  product: {compute: "matmul(a, b)"}
  dotted: {compute: "dot(a, b)"}
  spread: {compute: "ptp(a)"}
---
# applications
inputs: {grey: {shape: [64, 64, 1]}, small: {shape: [64, 64, 3]}}
outputs:
  a: {from: grey, apply: {applications.ResNet50: {include_top: false}}}
  b: {from: small, apply: applications.ResNet50}
  c: {from: small, apply: {applications.VGG16: {classes: 3}}}
---
# inputs that disagree with what they read
data: {table: t.csv, split: {time: day}}
inputs:
  bare: {dtype: float32}
  wide: {shape: [3], read: {number: [a, b]}}
  narrow: {shape: [2], read: [number: [a, b], category: c]}
  flat: {shape: [784], read: {image: path}}
  uneven: {read: [number: a, window: {columns: b, length: 3}]}
outputs:
  y: {from: [bare, wide, narrow, flat, uneven], apply: Concatenate}
---
# activations and losses
inputs: {x: {shape: [4]}}
outputs:
  logit: {from: x, apply: {Dense: 1}, loss: binary_crossentropy}
  relu: {from: x, apply: [Dense: 3, ReLU, Dropout: 0.1], loss: sparse_categorical_crossentropy}
  twice: {from: x, apply: [Dense: 3, Softmax], loss: {CategoricalCrossentropy: {from_logits: true}}}
  one: {from: x, apply: {Dense: {units: 1, activation: sigmoid}}, loss: categorical_crossentropy}
  sigmoid: {from: x, apply: {Dense: {units: 3, activation: sigmoid}}, loss: categorical_crossentropy}
  hinge: {from: x, apply: {Dense: {units: 1, activation: sigmoid}}, loss: hinge}
  argmax: {from: x, apply: [Dense: 3, ops.argmax: {axis: -1}], loss: mse}
  hidden: {from: x, apply: [Dense: 1, Softmax, Dense: 1], loss: mse}
---
# activations further back
inputs: {x: {shape: [6, 4]}}
layers:
  a: {from: x, apply: [Flatten, Dense: 3]}
  b: {from: x, apply: [Dense: 3, GlobalMaxPooling1D]}
outputs:
  summed: {from: [a, b], apply: Add, loss: categorical_crossentropy}
  dotted: {from: [a, b], apply: {Dot: 1}, loss: binary_crossentropy}
  wrapped: {from: x, apply: {TimeDistributed: {layer: [Dense: 3, ReLU]}}, loss: categorical_crossentropy}
  twice: {from: a, apply: [Dense: {units: 3, activation: softmax}, Softmax], loss: categorical_crossentropy}
---
# targets of another shape
data: {table: t.csv}
inputs: {x: {shape: [6, 4]}}
layers: {flat: {from: x, apply: Flatten}}
outputs:
  wide: {from: flat, apply: {Dense: 3}, target: {number: price}, loss: mse}
  narrow: {from: flat, apply: {Dense: 1}, target: {number: [low, high]}, loss: mse}
  steps: {from: x, apply: {Dense: 1}, target: {number: price}, loss: mse}
  labels: {from: x, apply: [Dense: 3, Softmax], target: {category: kind}, loss: categorical_crossentropy}
  copy: {from: x, apply: {Dense: 1}, target: {input: x}, loss: mse}
---
# targets of another kind or scale
data: {table: t.csv}
inputs: {x: {read: {number: [a, b]}}}
outputs:
  percent: {from: x, apply: {Dense: 1}, target: {number: {columns: p, scale: minmax}}, loss: mape}
  log: {from: x, apply: {Dense: 1}, target: {number: {columns: p, scale: standard}}, loss: msle}
  relu: {from: x, apply: [Dense: 1, ReLU], target: {number: {columns: p, scale: standard}}, loss: mse}
  copy: {from: x, apply: {Dense: {units: 2, activation: sigmoid}}, target: {input: x}, loss: bce}
  ids: {from: x, apply: [Dense: 3, Softmax], target: {number: {columns: p, scale: max}}, loss: categorical_crossentropy}
  tags: {from: x, apply: [Dense: 3, Softmax], target: {tags: genres}, loss: categorical_crossentropy}
  kind: {from: x, apply: {Dense: 3}, target: {category: kind}, loss: mse}
  weighed: {from: x, apply: {Dense: 1}, target: {number: p}, loss: mse, class_weight: balanced}
  idle: {from: x, apply: {Dense: 1}, target: {number: p}}
---
# metrics
inputs: {x: {shape: [4]}}
layers:
  classes: {from: x, apply: [Dense: 3, Softmax]}
  score: {from: x, apply: {Dense: 1}}
outputs:
  a: {from: score, loss: mse, metrics: [accuracy]}
  b: {from: classes, loss: categorical_crossentropy, metrics: [sparse_categorical_accuracy]}
  c: {from: classes, loss: sparse_categorical_crossentropy, metrics: [AUC]}
  d: {from: classes, loss: categorical_crossentropy, metrics: [binary_accuracy, Accuracy]}
  e: {from: score, apply: {Dense: 3}, loss: {CategoricalCrossentropy: {from_logits: true}}, metrics: [acc, Precision]}
  f: {from: score, apply: ops.sigmoid, loss: bce, metrics: [categorical_accuracy]}
---
# callbacks
inputs: {x: {shape: [4]}}
outputs:
  price: {from: x, apply: {Dense: 1}, loss: mse, metrics: [mae]}
  size: {from: x, apply: {Dense: 1}, loss: mse}
train:
  optimizer: {Adam: {learning_rate: {CosineDecay: {initial_learning_rate: 0.1, decay_steps: 10}}}}
  callbacks:
    - EarlyStopping: {monitor: val_mae}
    - ModelCheckpoint: {monitor: val_auc, save_best_only: true}
    - ReduceLROnPlateau
    - SwapEMAWeights
tune: {metric: val_accuracy, space: {train.epochs: [1, 2]}}
---
# no validation rows to watch
data: {table: t.csv, validation: 0}
inputs: {x: {shape: [4]}}
outputs:
  y: {from: x, apply: {Dense: 1}, loss: mse}
train: {callbacks: [EarlyStopping]}
---
# freezing what is not there
inputs: {x: {shape: [4]}}
layers: {backbone: {from: x, apply: [Dense: 4, BatchNormalization]}}
outputs:
  y: {from: backbone, apply: {Dense: 1}, loss: mse}
train: {freeze: [backbon, "!backbone.Conv*"]}
---
# lookups of what are not ids
data: {table: t.csv}
inputs:
  user: {read: {number: user}}
  city: {read: {category: city}}
  words: {shape: [20], read: {text: {column: review, max_tokens: 500}}}
outputs:
  a: {from: user, apply: [Flatten, Embedding: {input_dim: 9, output_dim: 2}]}
  b: {from: city, apply: {Embedding: {input_dim: 9, output_dim: 2}}}
  e: {from: [words, user], apply: [Concatenate, Embedding: {input_dim: 500, output_dim: 2}]}
  d: {from: words, apply: {Embedding: {input_dim: 100, output_dim: 2}}}
  c: {from: words, apply: [Dense: 4, Embedding: {input_dim: 9, output_dim: 2}]}
---
# pixels
data: {files: "{label}/*.jpg"}
inputs:
  photo: {shape: [8, 8, 3], read: {image: path}}
  bytes: {shape: [8, 8, 3], read: {image: {column: path, range: [0, 255]}}}
outputs:
  a: {from: photo, apply: [RandomFlip, Rescaling: 0.00392]}
  b: {compute: photo / 255}
  c: {from: photo, apply: {RandomBrightness: {factor: 0.2, value_range: [0, 255]}}}
  d: {from: bytes, apply: [Rescaling: 0.00392, RandomBrightness: 0.2]}
  e: {from: bytes, apply: {Conv2D: {filters: 2, kernel_size: 3}}}
  f: {from: photo, apply: {Dense: {units: 3, activation: sigmoid}}, target: {input: bytes}, loss: mse}
---
# parts that do nothing
inputs: {x: {shape: [4]}, spare: {shape: [4]}}
layers:
  first: {from: x, apply: {Dense: 4}}
  second: {from: first, apply: {Dense: 4}}
blocks:
  forked:
    layers: {used: {from: x, apply: ReLU}, idle: {from: x, apply: ReLU}}
    outputs: [used]
outputs:
  y: {from: x, apply: [Normalization, forked, Dense: 1], loss: mse}
---
# a window over shuffled rows
data: {table: t.csv}
inputs: {past: {read: {window: {columns: load, length: 24}}}}
outputs:
  y: {from: past, apply: [LSTM: 4, Dense: 1], target: {window: load}, loss: mse}
---
# other names for a tensor that nothing reads
inputs: {x: {shape: [4]}}
layers:
  same: {from: x}
  hidden: {from: x, apply: {Dense: 2}}
  renamed: {from: hidden}
outputs:
  y: {from: x, apply: {Dense: 1}}
---
# a crop that is made only in training
inputs: {x: {shape: [8, 8, 3]}}
layers:
  cropped: {from: x, apply: [RandomCrop: {height: 4, width: 4}, Conv2D: {filters: 2, kernel_size: 3}]}
outputs:
  y: {from: cropped, apply: [Flatten, Dense: 1]}
---
# values inside objects
inputs: {x: {shape: [4]}}
outputs:
  y:
    from: x
    apply: [Dense: {units: 2, kernel_regularizer: {L2: -1}}, Dense: "2", Dense: "${n}"]
    loss: {Huber: 0}
train:
  optimizer: {SGD: {learning_rate: -0.1, clipnorm: 1, clipvalue: 1}}
  callbacks: [EarlyStopping: 5, ReduceLROnPlateau: {factor: 10, mode: minimum}]
---
# merges of one tensor
inputs: {x: {shape: [5, 4]}}
outputs:
  skipless: {from: x, apply: [Dense: 4, Add]}
  halved: {from: x, apply: [Bidirectional: {LSTM: 2, merge_mode: null}, Concatenate]}
---
# whole numbers where only floats run
inputs: {image: {shape: [8, 8, 1], dtype: uint8}}
outputs: {y: {from: image, apply: {Conv2D: {filters: 2, kernel_size: 3}}}}
---
# a batch axis in the shape
inputs: {image: {shape: [null, 8, 8, 1]}}
outputs: {y: {from: image, apply: {Conv2D: {filters: 2, kernel_size: 3}}}}
---
# objects that Keras refuses on compiling
inputs: {x: {shape: [4]}}
outputs: {y: {from: x, apply: {Dense: {units: 1, activation: sigmoid}}, loss: bce, metrics: [AUC: {curve: RC}]}}
train: {optimizer: {SGD: {PiecewiseConstantDecay: {boundaries: [10, 20], values: [0.1, 0.01]}}}}
---
# a picture that is blended with others, without its mask
inputs: {photo: {shape: [8, 8, 3], read: {image: path}}}
outputs:
  mask:
    from: photo
    apply: [RandomContrast: 0.1, MixUp, Conv2D: {filters: 2, kernel_size: 1, activation: softmax}]
    target: {image: mask}
    loss: sparse_categorical_crossentropy
---
# a path that passes the augmentation by, and crops that a mask cannot follow
inputs: {photo: {shape: [8, 8, 3], read: {image: path}}}
layers: {flipped: {from: photo, apply: RandomFlip}}
outputs:
  skipped: {from: [photo, flipped], apply: [Add, Conv2D: {filters: 1, kernel_size: 1}], loss: mse}
  cropped: {from: photo, apply: [RandomCrop: {height: 6, width: 6}, CenterCrop: {height: 6, width: 6}], loss: mse}
---
# pixels scaled wrongly for an application without its preprocessing
inputs: {photo: {shape: [32, 32, 3], read: {image: path}}}
outputs:
  y:
    from: photo
    apply: [Rescaling: 0.004, applications.MobileNetV3Small: {include_top: false, include_preprocessing: false}]
---
# metrics that this output cannot have
inputs: {x: {shape: [4]}}
outputs:
  range: {from: x, apply: {Dense: 2}, loss: pinball, quantiles: [0.1, 0.9], metrics: [accuracy]}
  flag: {from: x, apply: {Dense: {units: 1, activation: sigmoid}}, loss: bce, metrics: [mean, Recall: {top_k: 2}]}
---
# a softmax over numbers that it cannot reach is an error, not only a doubt
inputs: {x: {shape: [4]}}
outputs:
  y: {from: x, apply: {Dense: {units: 2, activation: softmax}}, target: {number: {columns: [a, b], scale: standard}}, loss: mse}
