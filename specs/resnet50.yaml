# ResNet-50 (He, Zhang, Ren and Sun, 2015), from three blocks. It shows blocks inside blocks, `each`, `when` and `repeat`.
# To use the published weights instead of training it, apply `applications.ResNet50`.
name: resnet50
params: {classes: 1000}

inputs:
  image: {shape: [224, 224, 3]}

blocks:
  conv:
    args: [filters, size, stride: 1, relu: true]
    apply:
      - Conv2D: {filters: $filters, kernel_size: $size, strides: $stride, padding: same}
      - BatchNormalization
      - ReLU: {}
        when: $relu

  # Narrow, convolve and widen again, then add what came in. A block's input is `x`.
  bottleneck:
    args: [width, stride: 1, project: false]
    layers:
      change:
        from: x
        apply:
          - conv: {filters: $width, size: 1, stride: $stride}
          - conv: {filters: $width, size: 3}
          - conv: {filters: 4 * $width, size: 1, relu: false}
      shortcut: # with its one step skipped, this is just `x`
        from: x
        apply:
          - conv: {filters: 4 * $width, size: 1, stride: $stride, relu: false}
            when: $project
      joined: {from: [shortcut, change], apply: [Add, ReLU]}

  # The first bottleneck changes the shape, and the others keep it.
  stage:
    args: [width, stride, length]
    apply:
      - bottleneck: {width: $width, stride: $stride, project: true}
      - bottleneck: $width
        repeat: $length - 1

outputs:
  label:
    from: image
    apply:
      - conv: {filters: 64, size: 7, stride: 2}
      - MaxPooling2D: {pool_size: 3, strides: 2, padding: same}
      - stage: {width: $width, stride: $stride, length: $length}
        each: {width: [64, 128, 256, 512], stride: [1, 2, 2, 2], length: [3, 4, 6, 3]}
      - GlobalAveragePooling2D
      - Dense: {units: $classes, activation: softmax}
    loss: sparse_categorical_crossentropy
    metrics: [accuracy]
