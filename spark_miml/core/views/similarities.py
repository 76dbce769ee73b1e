"""The `similarities` view: exp(-γ D / median D) of the distances D to the medoids, for γ = 1 or 2."""

from dataclasses import replace

from spark_miml.core.flow.candidates import ViewSpec
from spark_miml.core.flow.glocal_head import GlocalCandidate, Variant, probed
from spark_miml.core.heads.view import typical
from spark_miml.core.views.distances import DISTANCES, to_a_few_bags, to_medoids


def _kernel(distances: Variant, gamma: float) -> Variant:
    return replace(distances, view=replace(distances.view, rate=gamma / typical(distances.sample.x)))


SIMILARITIES = ViewSpec(
    lambda run: GlocalCandidate(run, *(_kernel(run.shared(to_medoids), gamma) for gamma in (1, 2))),
    DISTANCES.cost,
    probe=lambda run: probed(run, _kernel(run.shared(to_a_few_bags), 1)),
    params=DISTANCES.params,
)
