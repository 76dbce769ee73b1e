"""What a good score is. A file for each kind of target."""
