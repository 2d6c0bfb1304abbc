description: One global layer and a residual MLP on a picture, by gradient descent
method: regression
model:
  budget: 128000
  residual: true
  hidden: [32, 32]
train:
  steps: 2000
  batch: 16384
  normalise: true
  clip: 1.0
