"""The views by name."""

from spark_miml.core.views import (
    attention,
    categories,
    distances,
    instances,
    pooled,
    prototypes,
    similarities,
    statistics,
    trees,
)

VIEWS = {
    "distances": distances.DISTANCES,
    "similarities": similarities.SIMILARITIES,
    "prototypes": prototypes.PROTOTYPES,
    "pooled": pooled.POOLED,
    "instances": instances.INSTANCES,
    "attention": attention.ATTENTION,
    "statistics": statistics.STATISTICS,
    "trees": trees.TREES,
    "categories": categories.CATEGORIES,
}
