"""The ways to see a bag: a file for each, and a table of them."""
