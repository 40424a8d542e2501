# A Transformer encoder (Vaswani et al., 2017) that sorts texts into two classes.
# It shows `params`, `compute`, tensors passed by keyword, and a size taken from a node's shape.
#   graphdsl train transformer --data FOLDER    with a folder of .txt files for each class
name: transformer
params: {words_kept: 10000, length: 256, width: 32, heads: 2, depth: 2, dropout: 0.1}
data: {files: "{label}/*.txt"}

inputs:
  tokens:
    shape: [$length]
    read: {text: {path: "{path}", max_tokens: $words_kept}}

blocks:
  encoder:
    layers:
      attention:
        from: {query: x, value: x}
        apply: {MultiHeadAttention: {num_heads: $heads, key_dim: $width // $heads}}
      mixed: {from: [x, attention], apply: [Add, LayerNormalization]}
      fed:
        from: mixed
        apply:
          - Dense: {units: 4 * $width, activation: gelu}
          - Dense: $x.shape[-1]
      result: {from: [mixed, fed], apply: [Add, LayerNormalization]}

layers:
  words: {from: tokens, apply: {Embedding: {input_dim: $words_kept, output_dim: $width}}}
  # Attention cannot see order, so each place, from 1, has a learned vector too.
  places:
    compute: cumsum(ones_like(tokens), axis=1)
    apply: {Embedding: {input_dim: $length + 1, output_dim: $width}}

outputs:
  label:
    from: [words, places]
    apply:
      - Add
      - encoder: {}
        repeat: $depth
      - GlobalAveragePooling1D
      - Dropout: $dropout
      - Dense: {units: 1, activation: sigmoid}
    target: {category: label}
    loss: binary_crossentropy
    metrics: [accuracy]

train:
  epochs: 10
  callbacks:
    - EarlyStopping: {patience: 2, restore_best_weights: true}
