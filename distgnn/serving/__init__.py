"""A trained run's answers under the user's ids, and the files that they are written to."""
