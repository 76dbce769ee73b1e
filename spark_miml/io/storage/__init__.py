"""File systems, safe publishing, and the format of saved models."""
