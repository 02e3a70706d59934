# @package _global_
# The defaults, four times as wide, on the training and validation files together.
defaults:
  - override /data: gowalla
  - override /task: recommend
  - override /model: lightgcn
model:
  hidden: 1024
train:
  epochs: 3
  lr: 0.006
  refit: only
