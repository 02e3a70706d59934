"""Starting from a trained model: matching two graphs by id, and carrying weights over."""
