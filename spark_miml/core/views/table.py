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
    sums,
    totals,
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

# For numeric targets. `instances` and `attention` are logistic.
AMOUNT_VIEWS = {name: view for name, view in VIEWS.items() if name not in ("instances", "attention")} | {
    "sums": sums.SUMS,
    "totals": totals.TOTALS,
}
