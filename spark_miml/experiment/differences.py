"""How a model differs from an older one on the same bags."""

from dataclasses import dataclass

from spark_miml.core.validation.intervals import symmetric_interval
from spark_miml.experiment.results import TIE, TITLES, gain
from spark_miml.rdd.resampling import Resampled


@dataclass(frozen=True)
class Difference:
    """The names are those of `--json`."""

    old: float
    difference: float  # the new model's figure less the old one's
    interval: tuple[float, float] | None  # 95%; one subject gives none


def differences(
    new: dict[str, float], old: dict[str, float], new_groups: Resampled, old_groups: Resampled
) -> dict[str, Difference]:
    """Both models leave out the same subjects in turn, so the subjects' own ease or difficulty cancels."""
    found = {}
    groups = sorted(new_groups.without_each.keys() & old_groups.without_each.keys())
    for name in (name for name in new if name in old):
        gap = new[name] - old[name]
        gaps = [new_groups.without_each[at][name] - old_groups.without_each[at][name] for at in groups]
        found[name] = Difference(old[name], gap, symmetric_interval(gap, gaps) if len(gaps) > 1 else None)
    return found


def direction(name: str, found: Difference) -> int:
    """1 if the new model is clearly better at this metric, -1 if it is clearly worse, and else 0."""
    low, high = found.interval or (0, 0)
    return gain(name) * ((low > TIE) - (high < -TIE))


def finding(name: str, found: Difference, old_model: str) -> str:
    opening = {
        1: "The model is clearly better than",
        -1: "The model is clearly worse than",
        0: "These bags show no clear difference from",
    }[direction(name, found)]
    interval = "95% interval {:+.4f} to {:+.4f}".format(*found.interval) if found.interval else "no interval"
    return f"{opening} {old_model}: its {TITLES[name]} differs by {found.difference:+.4f} ({interval})."
