# The one that the sampler's file names in a line such as `# @model gin`, or else the data's or the task's file,
# or else sage.
