"""The exact layer-wise pass, and the files and answers that are made from it."""
