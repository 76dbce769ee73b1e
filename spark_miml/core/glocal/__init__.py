"""GLOCAL: its objective, the sums that it needs from the workers, and its descent."""
