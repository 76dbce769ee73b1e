"""The files users bring, and the files we write."""
