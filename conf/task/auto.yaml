# The task follows from the data.
