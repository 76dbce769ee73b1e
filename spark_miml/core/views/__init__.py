"""Ways to turn a bag into a vector, and the scalings that come first."""
