"""Choices made on held-out training scores: ridge weights, the mix of views, calibration and thresholds."""
