"""Compares methods on the same splits, and writes a report."""
