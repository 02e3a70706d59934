"""The implementations of the primitives that all operators are made of. `choice` picks one by device."""
