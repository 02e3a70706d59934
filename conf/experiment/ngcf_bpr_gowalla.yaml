# @package _global_
# The paper's loss and size. The settings were chosen with train.refit=false, which keeps the validation data apart.
defaults:
  - override /data: gowalla
  - override /task: recommend
  - override /model: ngcf
sampler:
  fanouts: 15
task:
  loss: bpr
  negatives: 8
  hardest: true
  l2: 0.02
train:
  epochs: 3
  batch_size: 8192
  lr: 0.01
  dense_lr: 0.00002
  schedule: linear
  refit: only
