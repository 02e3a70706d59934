_target_: distgnn.tasks.Classify
target: null  # the node type to classify, where several have labels
inductive: false  # train on the graph of training nodes alone, and evaluate on the whole
calibrate: true  # fit a temperature to the validation data, so that probabilities can be believed
