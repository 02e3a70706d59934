# @package _global_
# The defaults, wider, deeper and with more negatives, on the training and validation files together.
defaults:
  - override /data: gowalla
  - override /task: recommend
  - override /model: lightgcn
model:
  hidden: 1024
  layers: 3
sampler:
  fanouts: 100
task:
  negatives: 4096
  temperature: 0.085
train:
  epochs: 3
  lr: 0.006
  refit: only
