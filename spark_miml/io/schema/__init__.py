"""What the columns of a file mean: options, ids, features and labels."""
