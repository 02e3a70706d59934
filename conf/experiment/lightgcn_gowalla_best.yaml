# @package _global_
# The defaults, made wider, on the training and validation files together.
defaults:
  - override /data: gowalla
  - override /task: recommend
  - override /model: lightgcn
model:
  hidden: 256
  input_weight: 0.3
task:
  temperature: 0.1
train:
  epochs: 5
  batch_size: 8192
  lr: 0.02
  refit: only
