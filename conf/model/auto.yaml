# lightgcn for task=recommend, and sage otherwise.
