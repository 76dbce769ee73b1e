"""k-medoids of bags: FasterPAM on a sample, then refinement on all bags."""
