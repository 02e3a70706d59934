# @package _global_
# @targets values
task:
  _target_: distgnn.tasks.Regress
  target: null  # the node type with the targets, where several have them
  inductive: false  # train on the graph of training nodes alone, and evaluate on the whole
  loss: mse  # mse, mae or huber, on targets scaled to deviation 1
train:
  lr: 0.003
