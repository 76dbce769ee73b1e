"""The `distances` view, which is the paper's: a bag's Hausdorff distances to the medoids."""

from spark_miml.core.flow.candidates import ViewSpec
from spark_miml.core.flow.glocal_head import GLOCAL_PARAMS, GlocalCandidate, Variant, plan_heads, probed
from spark_miml.core.flow.run import Run
from spark_miml.core.flow.scaling import trial_view
from spark_miml.core.heads.view import View
from spark_miml.core.medoids.search import MAX_MEDOIDS, find_medoids, plan_medoids, reference_work
from spark_miml.core.params import MEDOID_PARAMS


def to_medoids(run: Run) -> Variant:
    surveyed, scaler, settings = run.data, run.scaler, run.settings
    plan = plan_medoids(surveyed, settings, rough=not (settings.n_medoids or settings.sample_size))
    plan_heads(run, plan.count, "numMedoids, ")  # refuses before the work
    medoids, keys = find_medoids(surveyed, scaler, plan, settings)
    view = View(scaler, run.distances_to(medoids))
    run.facts |= {"numMedoids": plan.count, "sampleSize": plan.sample_size}
    return Variant(view, run.measured(view, plan.count), keys, facts={"numMedoids": plan.count})


def to_a_few_bags(run: Run) -> Variant:
    """A small version of the same, on the driver."""
    sample = run.trial_sample
    view = trial_view(sample, run.scaler, run.settings)
    return Variant(view, sample.with_x(view(sample.x)), sample.keys[: view.measure.width])


DISTANCES = ViewSpec(
    lambda run: GlocalCandidate(run, run.shared(to_medoids)),
    cost=lambda run: reference_work(run.data, MAX_MEDOIDS * run.counts.bag_size),
    probe=lambda run: probed(run, run.shared(to_a_few_bags)),
    params=(*MEDOID_PARAMS, *GLOCAL_PARAMS),
)
