"""Moves blocks of bags across the cluster. Private; holds no formulas."""
