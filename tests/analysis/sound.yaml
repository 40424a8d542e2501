# sequence to sequence
inputs: {source: {shape: [null], dtype: int32}, before: {shape: [null], dtype: int32}}
shared: {words: {Embedding: {input_dim: 50, output_dim: 8}}}
layers:
  encoder: {from: source, apply: [words, Bidirectional: {LSTM: {units: 4, return_state: true, return_sequences: true}}]}
  h: {from: [encoder.1, encoder.3], apply: Concatenate}
  c: {from: [encoder.2, encoder.4], apply: Concatenate}
  embedded: {from: before, apply: words}
  decoder: {from: {sequences: embedded, initial_state: [h, c]}, apply: {LSTM: {units: 8, return_sequences: true}}}
outputs:
  next:
    from: [decoder, encoder]
    apply: [AdditiveAttention, TimeDistributed: {Dense: 50}]
    loss: {SparseCategoricalCrossentropy: {from_logits: true}}
    metrics: [accuracy, sparse_categorical_accuracy]
---
# a shared step inside and outside a wrapper
inputs: {clips: {shape: [5, 8, 8, 3]}, still: {shape: [8, 8, 3]}}
shared: {frame: [Conv2D: {filters: 4, kernel_size: 3}, BatchNormalization, GlobalAveragePooling2D]}
layers:
  a: {from: clips, apply: [TimeDistributed: {layer: frame}, GRU: 4]}
  b: {from: still, apply: frame}
outputs:
  same: {from: [a, b], apply: [Dot: {axes: -1}, ops.sigmoid], loss: bce, metrics: [AUC, binary_accuracy]}
train: {callbacks: [EarlyStopping: {monitor: val_AUC}], freeze: [frame, "!a.GRU"]}
---
# squeeze and excite
inputs: {x: {shape: [8, 8, 6]}}
layers:
  gate: {from: x, apply: [GlobalAveragePooling2D, Dense: "$x.shape[-1]", Activation: sigmoid]}
  gated: {from: [x, gate], apply: Multiply}
  unit: {compute: "gated / sqrt(sum(square(gated), axis=-1, keepdims=True) + 1e-6)"}
outputs:
  mask: {from: unit, apply: [Conv2DTranspose: {filters: 1, kernel_size: 2, strides: 2, activation: sigmoid}], loss: dice}
---
# attention pooling
inputs: {x: {shape: [7, 4]}}
layers:
  weights: {from: x, apply: [Dense: 1, Softmax: {axis: 1}]}
  pooled: {compute: "sum(x * weights, axis=1)"}
outputs:
  y: {from: pooled, apply: [Dense: 3, ops.log_softmax], loss: {CategoricalCrossentropy: {from_logits: true}}}
---
# an ensemble
inputs: {x: {shape: [4]}}
layers:
  a: {from: x, apply: [Dense: 3, Softmax]}
  b: {from: x, apply: [Dense: 3, Dropout: {rate: 0.1, noise_shape: [null, 1]}, Softmax]}
outputs:
  label: {from: [a, b], apply: Average, loss: categorical_crossentropy}
  first: {compute: "a[:, :1]", loss: binary_crossentropy}
---
# columns
data: {table: t.csv, split: {time: day}}
inputs:
  row: {read: [number: [a, b], date: day, category: {columns: sex, positive: f}]}
  user: {read: {number: {columns: user, scale: none}}}
  past: {read: {window: {columns: [load, heat], length: 24}}}
  pixels: {shape: [2, 2], read: {number: [p1, p2, p3, p4]}}
layers:
  who: {from: user, apply: [Embedding: {input_dim: 9, output_dim: 2}, Flatten]}
  trend: {from: past, apply: {GRU: 3}}
  flat: {from: pixels, apply: Flatten}
  all: {from: [row, who, trend, flat], apply: Concatenate}
outputs:
  price: {from: all, apply: [Dense: $target, ReLU], target: {number: {columns: p, scale: max}}, loss: mape, metrics: [mae]}
  ahead: {from: all, apply: {Dense: 3}, target: {window: {columns: load, length: 3}}, loss: huber}
  sold:
    from: all
    apply: {Dense: {units: $target, activation: sigmoid}}
    target: {category: sold}
    loss: binary_crossentropy
    class_weight: balanced
  grade: {from: all, apply: [Dense: 5, Softmax], target: {number: grade}, loss: categorical_crossentropy}
train: {callbacks: [EarlyStopping: {monitor: val_price_mae}, ReduceLROnPlateau: {monitor: sold_loss}]}
---
# pixels
data: {files: "{label}/*.jpg"}
inputs:
  photo: {shape: [8, 8, 3], read: {image: path}}
  bytes: {shape: [8, 8, 3], read: {image: {column: path, range: [0, 255]}}}
layers:
  a: {from: photo, apply: [RandomBrightness: 0.2, Rescaling: {scale: 2, offset: -1}]}
  b: {from: bytes, apply: [RandomContrast: 0.2, Rescaling: 0.00392]}
outputs:
  copy: {from: [a, b], apply: [Add, Dense: {units: 3, activation: sigmoid}], target: {input: photo}, loss: bce}
---
# transfer learning
data: {files: "{label}/*.jpg"}
inputs: {photo: {shape: [96, 96, 3], read: {image: path}}}
layers:
  backbone: {from: photo, apply: [RandomFlip, applications.MobileNet: {include_top: false, pooling: avg}]}
outputs:
  label: {from: backbone, apply: [Dense: 2, Softmax], target: {category: label}, loss: categorical_crossentropy}
train: {freeze: [backbone, "!backbone.conv_pw_13*"]}
---
# crops that do not decide a size
inputs: {x: {shape: [8, 8, 3]}}
layers:
  cropped: {from: x, apply: {RandomCrop: {height: 4, width: 4}}}
outputs:
  centred: {from: cropped, apply: [CenterCrop: {height: 4, width: 4}, Flatten, Dense: 1]}
  pooled: {from: cropped, apply: [GlobalAveragePooling2D, Flatten, Dense: 1]}
---
# DenseNet, Inception and squeeze-excite blocks
inputs: {image: {shape: [16, 16, 8]}}
blocks:
  excite:
    layers:
      gate:
        from: x
        apply:
          - GlobalAveragePooling2D
          - Dense: max(1, $x.shape[-1] // 4)
          - Dense: {units: "$x.shape[-1]", activation: sigmoid}
      gated: {from: [x, gate], apply: Multiply}
  dense:
    layers:
      new: {from: x, apply: [BatchNormalization, ReLU, Conv2D: {filters: 4, kernel_size: 3, padding: same}]}
      all: {from: [x, new], apply: Concatenate}
  inception:
    args: [filters, norm: BatchNormalization]
    layers:
      wide: {from: x, apply: [Conv2D: {filters: "$filters[0]", kernel_size: [1, 7], padding: same}, $norm]}
      point: {from: x, apply: {Conv2D: {filters: "$filters[1]", kernel_size: 1, kernel_regularizer: l1_l2}}}
      both: {from: [wide, point], apply: Concatenate}
outputs:
  y: {from: image, apply: [excite, {dense: {}, repeat: 3}, inception: [2, 3], inception: {filters: [1, 1], norm: null}]}
---
# vision transformer
params: {side: 4, width: 8}
inputs: {image: {shape: [16, 16, 3]}}
blocks:
  encoder:
    layers:
      normed: {from: x, apply: LayerNormalization}
      attended: {from: [normed, normed], apply: {MultiHeadAttention: {num_heads: 2, key_dim: "$x.shape[-1] // 2"}}}
      sum: {compute: x + attended}
layers:
  patches: {from: image, apply: [ops.image.extract_patches: $side, Reshape: [-1, $side ** 2 * 3], Dense: $width]}
  first: {compute: "zeros_like(patches[:, :1, 0], dtype='int32')", apply: {Embedding: {input_dim: 1, output_dim: $width}}}
  tokens: {from: [first, patches], apply: {Concatenate: {axis: 1}}}
  places:
    compute: cumsum(ones_like(tokens[:, :, 0]), axis=1) - 1
    apply: {Embedding: {input_dim: "$tokens.shape[0]", output_dim: $width}}
  encoded: {compute: tokens + places, apply: {encoder: {}, repeat: 2}}
outputs:
  y: {compute: "encoded[:, 0]", apply: {Dense: {units: 3, activation: softmax}}, loss: categorical_crossentropy}
---
# a branch that only some uses of a block take
inputs: {x: {shape: [8]}}
blocks:
  unit:
    args: [skip]
    layers:
      main: {from: x, apply: {Dense: 8}}
      projected: {from: x, apply: {Dense: 8}}
      out: {compute: main + projected if $skip else main}
outputs: {y: {from: x, apply: [unit: true, unit: false], loss: mse}}
---
# a wrapped block that reads a shape outside it
inputs: {x: {shape: [3, 8, 8, 1]}}
outputs:
  y:
    from: x
    apply:
      - TimeDistributed: [Resizing: {height: 4, width: 4, interpolation: area}, RandomZoom: [-0.2, 0.3], Dense: "$x.shape[0]", Flatten]
      - LSTM: {units: 2, recurrent_initializer: orthogonal}
---
# class weights for labels that are read as numbers
inputs: {x: {shape: [3]}}
outputs:
  y: {from: x, apply: {Dense: {units: 1, activation: sigmoid}}, target: {number: sold}, loss: bce, class_weight: {1: 5}}
