"""Bags, the blocks that hold them, and passes over all blocks: counts, moments and samples."""
