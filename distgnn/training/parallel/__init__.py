"""Dividing a step among the ranks: by examples, by nodes or by columns. The way changes the speed, and no result."""
