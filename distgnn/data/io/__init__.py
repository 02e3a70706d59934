"""Reading files: their bytes become tables of rows, and cells become ids, numbers and times."""
