description: One global layer and a residual MLP on a volume, by gradient descent
method: regression
model:
  budget: 100000
  residual: true
  hidden: [16, 16]
train:
  steps: 2000
  batch: 32768
  normalise: true
  clip: 1.0
