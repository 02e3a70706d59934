"""Run folders: creating, resuming, migrating and repairing them, and training and exporting into them."""
