_target_: ???  # your class, such as my_samplers.Heaviest; add its arguments as sampler.<name>=<value>
