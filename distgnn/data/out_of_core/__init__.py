"""Arrays, sorting and text within the memory budget of `prepare`, and its progress lines."""
