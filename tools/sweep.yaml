# A W&B sweep over the global layer's rank and grid. Put your input in the command, and then:
#   wandb sweep --project inr tools/sweep.yaml
#   wandb agent THE_ID_THAT_IT_PRINTS
program: inr
method: grid
metric:
  name: file/psnr
  goal: maximize
parameters:
  model.rank:
    values: [16, 32, 64, 128]
  model.grid:
    values: [64, 128, 256]
command:
  - ${program}
  - fit
  - photo.png
  - --recipe=image-global
  - --output=sweep.inrz
  - --wandb
  - ${args}
