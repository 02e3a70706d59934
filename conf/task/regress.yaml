# @package _global_
# @targets values
task:
  _target_: distgnn.tasks.Regress
  target: null  # the node type with the targets, if several have them
  inductive: false  # train on the subgraph of training nodes, and evaluate on the whole graph
  loss: mse  # mse, mae or huber, on standardised targets
train:
  lr: 0.003
