"""Distances and kernels between bags, dense or sparse.

Each class holds a fixed set of bags, the reference, and maps any bags to a float64 matrix with a column for
each reference bag. The work is done by a C kernel, or by its numpy twin where the kernel cannot run.
"""

from spark_miml.core.distances.hausdorff import DISTANCES, Hausdorff, pair_cost
from spark_miml.core.distances.library import kernel_name
from spark_miml.core.distances.manhattan import Manhattan
from spark_miml.core.distances.neighbours import Nearest, nearest
from spark_miml.core.distances.pairwise import pairwise_matrix
from spark_miml.core.distances.set_kernel import SetKernel

__all__ = [
    "DISTANCES",
    "Hausdorff",
    "Manhattan",
    "Nearest",
    "SetKernel",
    "kernel_name",
    "nearest",
    "pair_cost",
    "pairwise_matrix",
]
