description: A shape's signed distances in the fewest bytes, by a fit that counts bits
method: pyramid
model:
  budget: 100000
train:
  steps: 4000
