# @package _global_
defaults:
  - override /data: lastfm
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
