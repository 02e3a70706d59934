# @targets nodes
_target_: distgnn.tasks.Classify
target: null  # the node type to classify, if several have labels
inductive: false  # train on the subgraph of training nodes, and evaluate on the whole graph
calibrate: true  # calibrate the probabilities, by fitting a temperature on validation data
class_weight: null  # balanced, or a mapping from class to its weight in the loss
positive: auto  # the positive class, for roc_auc, pr_auc and the threshold; auto: the rarer of two classes
rare_below: 0.2  # if the positive class has a smaller share than this, pr_auc picks the best model and a threshold is fitted
threshold: auto  # predict the positive class from this probability on; auto: the threshold with the best validation F1
