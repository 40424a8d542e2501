# Do two pictures show the same thing? One tower, with one set of weights, turns each into a vector,
# and the answer comes from how far apart the vectors lie. It shows `shared` and `compute`.
#   graphdsl train twin-towers --data FOLDER    with pairs.csv: two image paths, `left` and `right`, and `same` (0 or 1)
name: twin-towers
data: {table: pairs.csv}

inputs:
  left: {shape: [28, 28, 1], read: {image: {column: left}}}
  right: {shape: [28, 28, 1], read: {image: {column: right}}}

# A block would get new weights at each use; a shared step keeps them.
shared:
  tower:
    - Conv2D: {filters: 16, kernel_size: 3, strides: 2, activation: relu}
    - Conv2D: {filters: 32, kernel_size: 3, strides: 2, activation: relu}
    - Flatten
    - Dense: 32

layers:
  left_vector: {from: left, apply: tower}
  right_vector: {from: right, apply: tower}
  gap: {compute: abs(left_vector - right_vector)}

outputs:
  same:
    from: gap
    apply: {Dense: {units: 1, activation: sigmoid}}
    target: {category: same}
    loss: binary_crossentropy
    metrics: [accuracy]

train: {epochs: 20}
