"""Opens estimators that were pickled with model format 1, when pickles still named private classes.

Importing this module puts stand-ins under those classes' old names. Pickle imports the estimator's own
module first, so they are in place before it asks for them.
"""

import sys
from types import ModuleType
from typing import Any

from spark_miml.core import summary
from spark_miml.io.storage.migration import from_format_1


class _Fields:
    """Collects the attributes of an old class."""

    def __init__(self, *embedding: Any) -> None:  # only the class Embedding was pickled by its arguments
        vars(self).update(zip(("scaler", "medoids", "distance"), embedding, strict=False))


for _module, _class in {
    "core.bags": "Bags",
    "core.embedding": "Embedding",
    "core.head": "Head",
    "core.scaling": "Scaler",
    "core.training": "Trained",
    "io.model_format": "SavedStage",
}.items():
    setattr(
        sys.modules.setdefault(f"spark_miml.{_module}", ModuleType(f"spark_miml.{_module}")), _class, _Fields
    )
summary.GlocalSummary = _Fields  # type: ignore[attr-defined]


def is_old_pickle(state: dict[str, Any]) -> bool:
    return "_trained" in state


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """An old estimator's attributes, as today's are pickled."""
    trained, origin = _plain(state["_trained"]), _plain(state["_origin"])
    old = origin["state"] | trained | {"minLabels": trained["min_labels"]}
    origin["default_params"], origin["state"] = from_format_1(origin["name"], origin["default_params"], old)
    kept = {name: value for name, value in state.items() if name not in ("_trained", "_embedding", "_origin")}
    return kept | {"_saved": origin, "views": "distances", "decision_rule": "score"}


def _plain(value: Any) -> Any:
    return {name: _plain(item) for name, item in vars(value).items()} if isinstance(value, _Fields) else value
