"""The operating system's side: files, locks, URLs, memory, cores and signals. The error classes are here too."""
