# @targets nodes
_target_: distgnn.tasks.Classify
target: null  # the node type to classify, if several have labels
inductive: false  # train on the subgraph of training nodes, and evaluate on the whole graph
calibrate: true  # calibrate the probabilities, by fitting a temperature on validation data
class_weight: null  # balanced, or a mapping from class to its weight in the loss
positive: auto  # the positive class, for roc_auc, pr_auc and the threshold; auto: the rarer of two classes
rare_below: 0.2  # if the positive class has a smaller share than this, pr_auc picks the best model in place of roc_auc, except on a table of examples, and the threshold maximises F1
threshold: auto  # predict the positive class, or in multi-label data any label, from this probability on; auto: chosen on validation data
