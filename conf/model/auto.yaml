# gin under sampler=ego, lightgcn for task=recommend, and sage otherwise.
