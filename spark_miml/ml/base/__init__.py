"""What the stages are built from: params, column checks, saving, and the one way to fit and to score."""
