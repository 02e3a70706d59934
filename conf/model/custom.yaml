_target_: ???  # your class, such as my_models.Net; add its arguments as +model.<name>=<value>
