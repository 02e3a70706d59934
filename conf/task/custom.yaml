_target_: ???  # your class, such as my_tasks.Churn; add its arguments as task.<name>=<value>
