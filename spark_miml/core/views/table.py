"""The views by name. Each entry tries its view on the sample; `auto` tries them all."""

from collections.abc import Callable

from spark_miml.core.views.context import Candidate, Context
from spark_miml.core.views.instances import InstancesCandidate
from spark_miml.core.views.medoid_views import distances, similarities
from spark_miml.core.views.pooled import pooled
from spark_miml.core.views.prototypes import prototypes

VIEWS: dict[str, Callable[[Context], Candidate]] = {
    "distances": distances,
    "similarities": similarities,
    "prototypes": prototypes,
    "pooled": pooled,
    "instances": InstancesCandidate,
}
