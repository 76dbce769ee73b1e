"""The report: one HTML page with no script and no link to another file."""

from collections import Counter
from typing import Any

import numpy as np

from spark_miml.core.metrics import METRICS
from spark_miml.experiment.markup import (
    STYLE,
    Html,
    bars,
    curves,
    dot_strip,
    heat_map,
    named,
    shaded,
    table,
    tag,
)
from spark_miml.experiment.results import HEADLINE, Results, gain, plus_minus
from spark_miml.experiment.runs import Run

_TITLES = {
    "hammingLoss": "Hamming loss",
    "oneError": "One-error",
    "coverage": "Coverage",
    "rankingLoss": "Ranking loss",
    "averagePrecision": "Average precision",
    "subsetAccuracy": "Subset accuracy",
    "microF1Measure": "Micro F1",
    "macroF1Measure": "Macro F1",
}
_ROWS_IN_VIEW = 17
_DENOMINATORS = {"precision": "predicted", "recall": "support"}


def report_html(results: Results) -> str:
    title = f"Experiment on {results.facts['data']['input'].rstrip('/').rpartition('/')[2]}"
    sections = {
        "Comparison": _comparison(results),
        "Paired differences": _paired(results),
        "Precision and recall by label": _by_label(results),
        "Convergence of GLOCAL": _convergence(results),
        "Label correlation": _correlation(results),
        "Time": _time(results),
        "Settings": _settings(results),
    }
    head = tag(
        "head",
        Html('<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", title),
        tag("style", Html(STYLE)),
    )
    parts = (tag("section", tag("h2", name), content) for name, content in sections.items() if content)
    body = tag("body", tag("h1", title), _overview(results), parts)
    return f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"


def _title(metric: str) -> str:
    return f"{_TITLES[metric]} {'↑' if gain(metric) > 0 else '↓'}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _overview(results: Results) -> list[Html]:
    data, protocol = results.facts["data"], results.facts["protocol"]
    count, first = protocol["numSplits"], results.splits[0]
    train, test = f"{first['numTrain']:,}", f"{first['numTest']:,}"
    how = {
        "random": f"{_counted(count, 'random split')} into {train} training and {test} test bags",
        "folds": f"{count} folds, stratified by label",
        "test": f"trained on {train} bags and tested on the {test} of {data['test']}",
        "file": f"{_counted(count, 'split')} from {protocol['file']}",
    }[protocol["kind"]]
    text = f"{_counted(data['numBags'], 'bag')} and {_counted(len(data['labels']), 'label')}; {how}."
    if data["where"]:
        text += f" Only rows where {data['where']}."
    if protocol["knownRatio"] < 1:
        text += (
            f" Training saw about {100 * protocol['knownRatio']:g}% of the label entries; testing used all."
        )
    notices = []
    if len(results.splits) < count:
        notices.append(f"Unfinished: these are the results of {len(results.splits)} of {count} splits.")
    if skipped := max(run["numSkipped"] for runs in results.runs.values() for run in runs):
        notices.append(f"Invalid bags were left out: up to {skipped:,} of a split's training bags.")
    return [tag("p", text), *(tag("p", notice, class_="notice") for notice in notices)]


def _comparison(results: Results) -> list[Html]:
    def cell(name: str, metric: str) -> Any:
        spread, best = results.spread(name, metric), results.spread(results.best(metric), metric)
        is_best = len(results.runs) > 1 and abs(spread["mean"] - best["mean"]) < 1e-12
        return tag("b", plus_minus(**spread)) if is_best else plus_minus(**spread)

    rows = ([_title(metric), *(cell(name, metric) for name in results.runs)] for metric in METRICS[:8])
    text = "Mean ± standard deviation over the splits. " if len(results.splits) > 1 else ""
    text += "An arrow points the better way, and the best of a row is bold."
    return [tag("p", text), table(["", *map(named, results.runs)], rows)]


def _paired(results: Results) -> list[Html]:
    reference = results.best(HEADLINE)
    others = [name for name in results.runs if name != reference]
    if not others:
        return []

    def cell(name: str, metric: str) -> list[Any]:
        gap = results.paired(name, metric)
        margin = gap["margin95"]
        text = f"{gap['mean']:+z.4f}" + ("" if margin is None else f" ± {margin:.4f}")
        clear = margin is not None and abs(gap["mean"]) > max(margin, 1e-12)
        return [tag("b", text) if clear else text, tag("small", f" {gap['wins']}:{gap['losses']}")]

    gaps = {name: results.gaps(name, HEADLINE) for name in others}
    margins = {name: results.paired(name, HEADLINE)["margin95"] for name in others}
    ends = [gaps[name].mean() + side * (margins[name] or 0) for name in others for side in (-1, 1)]
    low, high = (float(pick([0, *ends, *np.concatenate(list(gaps.values()))])) for pick in (np.min, np.max))
    strips = ([named(name), dot_strip(gaps[name], margins[name], low, high)] for name in others)
    scale = tag("div", tag("span", f"{low:+z.3f}", style="float:left"), f"{high:+z.3f}")
    return [
        tag(
            "p",
            [
                "Each method less ",
                tag("b", reference),
                ", which has the best average precision, on the same splits. ",
            ],
            "± gives a 95% interval, widened because splits share bags (Nadeau and Bengio's correction); "
            "bold differences exclude 0. The small figures count the splits won and lost.",
        ),
        table(
            ["", *map(named, others)], ([_title(m), *(cell(name, m) for name in others)] for m in METRICS[:8])
        ),
        tag(
            "p", "Average precision, with a dot for each split, a bar for the interval and a grey line at 0:"
        ),
        table(["", scale], strips),
    ]


def _by_label(results: Results) -> list[Html]:
    labels = results.facts["data"]["labels"]
    rates = [results.by_label(name) for name in results.runs]
    support = rates[0]["support"]

    def cells(j: int) -> list[Html]:
        values = [(each[key][j], each[whole][j]) for each in rates for key, whole in _DENOMINATORS.items()]
        return [shaded(f"{value:.2f}", value) if count else tag("td", "–") for value, count in values]

    rows = ([named(labels[j]), f"{support[j]:,}", *cells(j)] for j in np.argsort(-support, kind="stable"))
    names = tag("tr", tag("th", colspan=2), (tag("th", named(name), colspan=2) for name in results.runs))
    text = (
        "Over the test bags of all splits together, commonest label first. Support counts the test bags "
        "that have the label. A dash stands where the label was never predicted, or never applied."
    )
    if len(labels) > _ROWS_IN_VIEW:
        text += f" The table scrolls through all {len(labels):,} labels."
    return [tag("p", text), table(["Label", "Support", *["Precision", "Recall"] * len(rates)], rows, [names])]


def _glocal_runs(results: Results) -> dict[str, list[Run]]:
    found = {
        name: [run for run in runs if run.get("objectiveHistory")] for name, runs in results.runs.items()
    }
    return {name: runs for name, runs in found.items() if runs}


def _convergence(results: Results) -> list[Html]:
    figures = []
    for name, runs in _glocal_runs(results).items():
        converged = sum(run["chosen"]["stopReason"] == "converged" for run in runs)
        caption = [named(name), f": {converged} of {_counted(len(runs), 'run')} converged"]
        figures.append(curves(caption, [run["objectiveHistory"] for run in runs]))
    text = "The objective at the start and after each round, with a line for each split."
    return [tag("p", text), tag("div", figures, class_="figures")] if figures else []


def _correlation(results: Results) -> list[Html]:
    data = results.facts["data"]
    labels = data["correlatedLabels"]
    if len(labels) < 2:
        return []
    text = "Blue is positive and red negative, from -1 to 1. Point at a cell for its labels and value."
    if len(labels) < len(data["labels"]):
        text += f" These are the {len(labels)} commonest of {len(data['labels']):,} labels."
    parts = [
        tag("p", text),
        tag("h3", "In the data"),
        heat_map("Pearson's r over all bags", labels, data["labelCorrelation"]),
    ]
    for name, (run, *_) in _glocal_runs(results).items():
        learned = run["labelCorrelation"]
        groups = learned["groups"]
        text = (
            "GLOCAL's penalty on scores, -ZZᵀ: blue draws two labels' scores together, and red pushes "
            "them apart. It is fitted to the scores as a whole, so it need not follow r pair by pair. Where "
            "every bag has about as many labels, the scores have a nearly fixed sum, and all entries "
            "tend to -1."
        )
        if len(groups) < learned["numGroups"]:
            text += f" These are the {len(groups)} largest of {learned['numGroups']:,} groups."
        maps = [heat_map("Overall: the groups' mean by size", labels, learned["overall"])]
        for group in groups:
            caption = ["Group ", named(group["name"]), f": {_counted(group['size'], 'bag')}"]
            maps.append(heat_map(caption, labels, group["matrix"]))
        parts += [
            tag("h3", f"Learned by {name} on {run['split']}"),
            tag("p", text),
            tag("div", maps, class_="figures"),
        ]
    return parts


def _time(results: Results) -> list[Html]:
    times = {
        name: [results.seconds(name, key) for key in ("trainSeconds", "testSeconds")] for name in results.runs
    }
    most = max(map(sum, times.values()))
    rows = ([named(name), f"{a:.1f}", f"{b:.1f}", bars(a, b, most)] for name, (a, b) in times.items())
    cores = _distinct([run["cores"] for runs in results.runs.values() for run in runs])
    text = f"Median seconds for one split, on {cores} of Spark's cores. Testing is scoring and measuring."
    return [tag("p", text), table(["", "Training", "Testing", ""], rows)]


def _settings(results: Results) -> list[Html]:
    def cell(runs: list[Run], key: str) -> Any:
        given = runs[0]["params"].get(key, "")
        if given not in (None, "auto"):
            return named(str(given))
        chosen = [run["chosen"][key] for run in runs if key in run["chosen"]]
        return tag("i", _distinct(chosen) if chosen else "unset")

    keys = sorted(
        {key for runs in results.runs.values() for key, value in runs[0]["params"].items() if value != ""}
    )
    rows = [["method", *(runs[0]["method"] for runs in results.runs.values())]]
    rows += [[key, *(cell(runs, key) for runs in results.runs.values())] for key in keys]
    used = dict.fromkeys(
        pair for runs in results.runs.values() for run in runs for pair in run["versions"].items()
    )
    return [
        tag(
            "p",
            "Values in italics were left to the method, which chose them from each split's training bags.",
        ),
        tag("div", table(["", *map(named, results.runs)], rows), class_="whole"),
        tag("p", tag("small", ", ".join(map(" ".join, used)))),
    ]


def _distinct(values: list[Any]) -> str:
    """Words by falling frequency; numbers as a range."""
    if isinstance(values[0], str):
        return ", ".join(word for word, _ in Counter(values).most_common())
    ends = (
        f"{value:,}" if isinstance(value, int) else f"{value:.3g}" for value in (min(values), max(values))
    )
    return " to ".join(dict.fromkeys(ends))
