# The one that the sampler's file names in a line such as `# @model gin`, or else the data's or the task's file,
# or else sage. For task.decoder=distmult and complex, the task's is embedding.
