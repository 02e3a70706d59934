"""Table readers: the columns of node and edge tables become ids, edges, features and labels."""
