"""Distances and kernels between bags."""
