description: Many pictures, volumes or shapes as one shared model and a code for each
method: autodecoder
collection:
  code: 64
train:
  normalise: true
  clip: 1.0
