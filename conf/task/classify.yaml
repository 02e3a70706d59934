# @targets nodes
_target_: distgnn.tasks.Classify
target: null  # the node type to classify, where several have labels
inductive: false  # train on the graph of training nodes alone, and evaluate on the whole
calibrate: true  # fit a temperature to the validation data, so that probabilities can be believed
class_weight: null  # balanced, or a mapping from class to its weight in the loss
positive: null  # the class that roc_auc, pr_auc and the threshold are about; null is the rarer of two
rare_below: 0.2  # a positive class with a smaller share is monitored by pr_auc, and gets a threshold
threshold: null  # the probability from which an example is positive; null takes the best F1 on validation data
