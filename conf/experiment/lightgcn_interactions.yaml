# @package _global_
# For a log of up to about 100,000 rows. Add data.path.
defaults:
  - override /data: interactions
  - override /task: recommend
  - override /model: lightgcn
model:
  hidden: 128
train:
  epochs: 20
  batch_size: 4096
  lr: 0.03
  schedule: linear
  patience: null
  refit: true
