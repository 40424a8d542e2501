# Which digit is spoken, from short recordings that are named DIGIT_SPEAKER_TAKE.wav.
# Data: the Free Spoken Digit Dataset, Jackson et al., CC BY-SA 4.0. Its `recordings` folder holds the clips.
#   graphdsl train spoken-digits --data FOLDER    where FOLDER holds `recordings`
name: spoken-digits
data:
  files: "recordings/{digit}_{speaker}_{take}.wav"  # a row for each file, with the columns `path`, `digit` and so on
  # Test clips are new takes by the same speakers. `split: {group: speaker}` would score new voices.

inputs:
  clip: {read: {audio: {column: path, rate: 8000, seconds: 1}}}

blocks:
  conv:
    apply:
      - Conv1D: {filters: 64, kernel_size: 5, padding: same, activation: relu}
      - BatchNormalization: {momentum: 0.9}

outputs:
  digit:
    from: clip
    apply:
      # It takes its `sampling_rate` from the feature, and gives (bins, time).
      - MelSpectrogram: {fft_length: 256, sequence_stride: 128, num_mel_bins: 40, min_power: 1e-6}
      - Permute: [2, 1]
      - BatchNormalization: {momentum: 0.9}
      - conv
      - MaxPooling1D: 2
      - conv
      - GlobalMaxPooling1D
      - Dropout: 0.3
      - Dense: {units: $target, activation: softmax}
    target: {category: digit}
    loss: sparse_categorical_crossentropy
    metrics: [accuracy]

train:
  epochs: 40
  callbacks:
    - EarlyStopping: {patience: 10, restore_best_weights: true}
