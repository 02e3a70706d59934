"""A step's examples: labelled nodes, labelled edges, or pairs with their negatives."""
