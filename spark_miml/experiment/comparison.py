"""Makes the runs that an experiment's folder still lacks, and writes the results."""

from typing import Any

import numpy as np

from spark_miml.core.data.dataset import log
from spark_miml.core.rules import label_text
from spark_miml.experiment import correlation
from spark_miml.experiment.corpus import Corpus
from spark_miml.experiment.folder import CSV, JSON, REPORT, SPLITS, SPLITS_PART, Folder, as_json
from spark_miml.experiment.plan import Plan, Protocol
from spark_miml.experiment.report import report_html
from spark_miml.experiment.results import TITLES, Results, headline_of
from spark_miml.experiment.runs import Run, make_run
from spark_miml.experiment.split_file import splits_text
from spark_miml.experiment.splits import TEST, TRAIN, Splits, by_time, hide_labels, make_splits
from spark_miml.experiment.units import units_of
from spark_miml.rdd.failures import naming


def own_splits(protocol: Protocol, corpus: Corpus, folder: Folder) -> Splits:
    """The splits that the protocol asks for, unless an earlier version began the folder with others."""
    if corpus.cutoffs is not None and len(set(corpus.cutoffs)) > 1:
        log.info("The bags have cut-offs, so each split trains on earlier bags and tests on the latest")
        of_subjects = make_splits(protocol, corpus.y, _units(corpus)) if protocol.wholeSubjects else None
        return by_time(corpus.cutoffs, protocol.trainRatio, of_subjects)
    plain = make_splits(protocol, corpus.y)
    if not protocol.wholeSubjects:
        return plain
    splits = make_splits(protocol, corpus.y, _units(corpus))
    if splits.digest != plain.digest == folder.splits_without_subjects():
        log.warning(
            f"An earlier version began {folder.path} with splits that cut subjects or clumps, and it goes on "
            "with those. For true figures, choose another --output."
        )
        return plain
    return splits


def _units(corpus: Corpus) -> np.ndarray:
    return units_of(corpus.frames[0], corpus.positions, corpus.subjects)


def compare(plan: Plan, corpus: Corpus, splits: Splits, folder: Folder, origin: dict[str, Any]) -> Results:
    """Split by split, so that the results so far always compare all entries on the same bags.

    `origin` says where the data came from: `input`, `test`, `where` and `splits`, as the flags do.
    """
    splits.check(corpus.y)
    if (cut := splits.cut_subjects(corpus.subjects)) and not splits.go_forward(corpus.cutoffs):
        log.warning(f"{cut:,} subjects have bags on both sides of a split, which flatters the figures.")
    count, facts = len(splits.names), _facts(plan.protocol, corpus, splits, origin)
    folder.begin(_identity(plan.protocol, corpus, splits))
    done = {entry.name: folder.finished(entry, count) for entry in plan.entries}
    folder.write(SPLITS, splits_text(splits, corpus.ids, corpus.cutoffs))
    made, total = sum(map(len, done.values())), count * len(done)
    if made:
        log.info(f"Continuing: {made} of {total} runs are finished")

    def publish(finished: int) -> Results:
        results = Results(facts, {name: [runs[at] for at in range(finished)] for name, runs in done.items()})
        folder.write(JSON, as_json(results.document()))
        folder.write(CSV, results.csv())
        folder.write(REPORT, report_html(results))
        return results

    for at, (split, roles) in enumerate(zip(splits.names, splits.roles, strict=True)):
        missing = [entry for entry in plan.entries if at not in done[entry.name]]
        if not missing:
            continue
        sizes = {"numTrain": int((roles == TRAIN).sum()), "numTest": int((roles == TEST).sum())}
        log.info(
            f"{split}: training on {sizes['numTrain']:,} bags, testing on {sizes['numTest']:,}",
            extra={"runs": (made, total)},
        )
        with corpus.split(roles, hide_labels(corpus.y, plan.protocol, at)) as (train, test):
            for entry in missing:
                with naming(f"{entry.name} on {split} of {origin['input']}"):
                    measured = make_run(entry, train, test, corpus)
                run = {"name": entry.name, "method": entry.method, "split": split, **sizes, **measured}
                folder.keep(entry, at, run)
                done[entry.name][at], made = run, made + 1
                log.info(f"[{made}/{total}] {_outcome(run, facts)}", extra={"runs": (made, total)})
        if at + 1 < count:
            publish(at + 1)
    return publish(count)


def _outcome(run: Run, facts: dict[str, Any]) -> str:
    names = [headline_of(facts, run["metrics"])]
    names += ["areaUnderROC", "accuracy"] if "accuracy" in run["metrics"] else []
    figures = ", ".join(f"{TITLES[name]} {run['metrics'][name]:.4f}" for name in dict.fromkeys(names))
    return f"{run['name']}: {figures} in {run['trainSeconds'] + run['testSeconds']:.1f} s"


def _identity(protocol: Protocol, corpus: Corpus, splits: Splits) -> dict[str, Any]:
    hiding = [protocol.knownRatio, protocol.splitSeed] if protocol.knownRatio < 1 else None
    return {
        "data set": corpus.digest,
        SPLITS_PART: splits.digest,
        "knownRatio or splitSeed": hiding,
    }


def _facts(protocol: Protocol, corpus: Corpus, splits: Splits, origin: dict[str, Any]) -> dict[str, Any]:
    y, labels, common = corpus.y, list(map(label_text, corpus.labels)), correlation.commonest(corpus.y)
    return {
        "data": {
            **{key: origin[key] for key in ("input", "test", "where")},
            "numBags": len(y),
            "numRankedBags": int(((y.max(axis=1) > 0) & (y.min(axis=1) < 0)).sum()),
            "labels": labels,
            "labelCounts": (y > 0).sum(axis=0).tolist(),
            "correlatedLabels": [labels[j] for j in common],
            "labelCorrelation": correlation.observed(y[:, common]),
            "digest": corpus.digest,
        },
        "protocol": {
            "kind": splits.kind,
            "file": origin["splits"],
            "numSplits": len(splits.names),
            "trainRatio": protocol.trainRatio if splits.kind in ("random", "time") else None,
            "knownRatio": protocol.knownRatio,
            "splitSeed": protocol.splitSeed,
        },
    }
