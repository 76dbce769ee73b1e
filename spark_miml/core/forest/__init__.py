"""Sums of decision trees, read from LightGBM's model text and scored without LightGBM.

The work is done by a C kernel, or by its numpy twin where the kernel cannot run. Both add the leaves in
float64 and in the order of the trees, so they give the same scores.
"""

from spark_miml.core.forest.trees import Forest, Forests

__all__ = ["Forest", "Forests"]
