"""A run folder's life: it is created, checked, migrated, repaired, trained and exported."""
