# @package _global_
# For a log of up to about 100,000 rows. Add data.path.
defaults:
  - override /data: interactions
  - override /task: recommend
  - override /model: lightgcn_paper
model:
  hidden: 128
task:
  negative_power: 1
  popularity_power: auto
  whole_below: 0
train:
  epochs: 20
  batch_size: 4096
  lr: 0.03
  schedule: linear
  patience: null
  refit: true
eval:
  monitor_sample: null
