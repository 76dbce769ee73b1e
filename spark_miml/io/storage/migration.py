"""Rewrites what older formats saved into today's state, which `core/state.py` describes."""

from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np

from spark_miml.core.forest import Forest
from spark_miml.core.state import to_state

State = dict[str, Any]

_ADAPTERS_KEYS = ("featureNames", "labelType", "columnOrder")


def upgraded_state(state: State | None, version: int) -> State | None:
    """From format 2 or later. `state` is changed in place. The model's scores stay as they were."""
    if version < 4 and state and "model" in state:
        model = state["model"]
        for encoder in _parts(model, "encoder"):
            schema = encoder["schema"]
            is_plain = not ({"category", "time"} & set(schema["kinds"]) or encoder["has_nulls"].any())
            schema |= {"ordered": not is_plain, "listed": True, "caseless": False, "skips_null_events": False}
            encoder |= {"ignored": np.zeros(len(schema["kinds"]), bool), "standardises": not is_plain}
            encoder |= {"period": np.zeros(2), "horizon": 1.0, "reads_dates": True}
        for rows in _parts(model, "statistics"):
            rows["counted"] = np.minimum(_resolved(model, rows["encoder"])["level_counts"] + 2, 250)
        for head in _parts(model, "boostedHead"):
            encoder = model["form"].get("encoder")
            head["reads_raw"] = bool(encoder and encoder["standardises"])
            # Each column had a text from each fold, and the mean of their scores counted.
            head["forests"] = {
                str(column): to_state(
                    Forest.join(list(map(Forest.parse, texts)), [1 / len(texts) for _ in texts])
                )
                for column, texts in enumerate(head.pop("trees"))
            }
        for novelty in _parts(model, "novelty"):
            novelty["watches_size"] = False
    return state


def _resolved(model: State, part: State) -> State:
    """A part that may be stored at another place."""
    return reduce(getitem, part["$same"].split("."), model) if "$same" in part else part


def _parts(value: Any, kind: str) -> Iterator[State]:
    """Those of one type, at any depth."""
    if isinstance(value, dict):
        if value.get("$type") == kind:
            yield value
        for item in list(value.values()):
            yield from _parts(item, kind)


def from_format_1(name: str, defaults: State, state: State | None) -> tuple[State, State | None]:
    """The default params and the state of the stage `name`. Its scores and predictions do not change."""
    if state is None:
        return defaults, None
    if name == "InstanceScalerModel":
        model = _part("instanceScaler", form=_form(state), scaler=_scaler(state))
    elif name == "BagKMedoidsModel":
        embedding, summary = state["embedding"], _part("clusteringSummary", **state["summary"])
        model = _part(
            "clustering", form=_form(embedding["scaler"]), medoids=_distances(embedding), summary=summary
        )
    else:
        parts = _glocal(state) if "head" in state else _baseline(state)
        summary = _part("summary", **state["summary"])
        if state.get("embedding"):
            defaults, summary["viewWeights"] = defaults | {"views": "distances"}, {"distances": 1.0}
        if "head" in state:
            defaults = defaults | {"decisionRule": "score"}
        model = _part(
            "model", labels=state["labels"], min_labels=state["minLabels"], summary=summary, **parts
        )
    return defaults, {"model": model} | {key: state[key] for key in _ADAPTERS_KEYS if key in state}


def _part(kind: str, **fields: Any) -> State:
    return {"$type": kind, **fields}


def _form(scaler: State) -> State:
    return _part("form", input_width=len(scaler["shift"]))


def _scaler(old: State) -> State:
    if old["scaling"] in ("none", "unit"):
        return _part("scaler" if old["scaling"] == "none" else "unitScaler", scaling=old["scaling"])
    return _part("affineScaler", scaling=old["scaling"], shift=old["shift"], factor=old["factor"])


def _distances(embedding: State) -> State:
    medoids = _part("bags", **embedding["medoids"])
    return _part("distances", reference=medoids, distance=embedding["distance"], float64=True)


def _glocal(state: State) -> State:
    head, embedding = state["head"], state["embedding"]
    if embedding:
        name, form = "distances", _form(embedding["scaler"])
        view = _part("view", scaler=_scaler(embedding["scaler"]), measure=_distances(embedding))
    else:
        width = len(head["coefficients"])
        # Sparse vectors were never made dense, and a wide model must not start to.
        name, form = "features", _part("form", input_width=width, sparse=width > 10_000)
        view = _part("view", scaler=_scaler({"scaling": "none"}), measure=_part("mean", width=width))
    linear = _part("linearHead", view=view, coefficients=head["coefficients"], intercepts=head["intercepts"])
    return {
        "form": form,
        "scorer": _part("mix", heads={name: linear}, weights={name: 1.0}, means=head["means"]),
        "calibration": _part("calibration", slopes=head["slopes"], offsets=head["offsets"]),
    }


def _baseline(state: State) -> State:
    old = dict(state["scorer"])
    embedding, support = old.pop("embedding", None), dict(old["support"])
    scaler = embedding["scaler"] if embedding else old["scaler"]
    old |= {
        "scaler": _scaler(scaler),
        "support": _part("support", gamma=support.pop("gamma"), bags=_part("bags", **support)),
    }
    if "steps" in old:
        shape = [len(support["offsets"]) - 1, len(old["steps"]) * len(old["priors"])]
        scorer = _part("votes", **old | {"coefficients": _part("csr", shape=shape, **old["coefficients"])})
    else:
        scorer = _part("machines", medoids=embedding and _distances(embedding), **old)
    return {
        "form": _form(scaler),
        "scorer": _part("withConstants", varying=scorer, constants=state["constants"]),
    }
