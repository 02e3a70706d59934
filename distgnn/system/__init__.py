"""What the process gets from the machine: files, locks, URLs, memory, cores and signals; and the errors."""
