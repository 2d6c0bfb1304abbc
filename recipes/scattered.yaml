description: One global layer on values at arbitrary points, as smooth as they call for
method: auto
model:
  budget: 100000
  degree: 3
