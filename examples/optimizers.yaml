# Does SGD, or heavy ball, beat Adam on digits?
#
#   rayx sweep examples/optimizers.yaml --out runs/optimizers

model: cnn
data: digits
metric: test_accuracy
mode: max

# Each contender gets k·r trials, paired by seed.
k: 22
r: 5

# Try the ranges first, on validation data, and widen those whose best trials lie at an edge.
coarse: {trials: 12, rounds: 3}

config:
  epochs: 5

contenders:
  SGD:
    optimizer: sgd
    lr: {loguniform: [3e-2, 1]}
  HB:
    optimizer: heavy-ball
    lr: {loguniform: [1e-2, 3e-1]}
    momentum: {uniform: [0.7, 0.95], limits: [0, 0.99]}
  Adam:
    optimizer: adam
    lr: {loguniform: [1e-3, 1e-1]}
