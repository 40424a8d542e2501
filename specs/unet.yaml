# A small U-Net (Ronneberger, Fischer and Brox, 2015), which gives every pixel a class.
# It shows skip connections, and a block with two inputs.
#   graphdsl train unet --data FOLDER    with images/NAME.png and masks/NAME.png, whose pixels are class ids
name: unet
params: {size: 128, width: 16, classes: 3}
data: {files: "images/{name}.png"}

inputs:
  image: {shape: [$size, $size, 3], read: {image: {column: path}}}

blocks:
  convs:
    args: [filters]
    apply:
      - Conv2D: {filters: $filters, kernel_size: 3, padding: same, activation: relu}
        repeat: 2

  down:
    args: [filters]
    apply: [MaxPooling2D: 2, convs: $filters]

  # Double the size of `below`, and join it with the detail that the way down had at that size.
  up:
    args: [filters]
    inputs: [below, across]
    layers:
      grown: {from: below, apply: {Conv2DTranspose: {filters: $filters, kernel_size: 2, strides: 2}}}
      joined: {from: [grown, across], apply: [Concatenate, convs: $filters]}

layers:
  full: {from: image, apply: {convs: $width}}
  half: {from: full, apply: {down: 2 * $width}}
  quarter: {from: half, apply: {down: 4 * $width}}
  eighth: {from: quarter, apply: {down: 8 * $width}}
  quarter_up: {from: [eighth, quarter], apply: {up: 4 * $width}}
  half_up: {from: [quarter_up, half], apply: {up: 2 * $width}}
  full_up: {from: [half_up, full], apply: {up: $width}}

outputs:
  mask:
    from: full_up
    apply: {Conv2D: {filters: $classes, kernel_size: 1, activation: softmax}}
    target: {image: {path: "masks/{name}.png"}}
    loss: sparse_categorical_crossentropy
    metrics: [accuracy]

train: {epochs: 20, batch_size: 16}
