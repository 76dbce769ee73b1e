"""The two views of a bag's Hausdorff distances D to the medoids."""

from dataclasses import replace

from spark_miml.core.views.context import Context, GlocalCandidate
from spark_miml.core.views.view import typical


def distances(context: Context) -> GlocalCandidate:
    """The paper's view: D itself."""
    return GlocalCandidate(context, context.medoids)


def similarities(context: Context) -> GlocalCandidate:
    """The kernel exp(-γ D / median D), for γ = 1 or 2."""
    medoids = context.medoids
    median = typical(medoids.sample.x[:300])
    return GlocalCandidate(
        context, *(replace(medoids, view=replace(medoids.view, rate=gamma / median)) for gamma in (1, 2))
    )
