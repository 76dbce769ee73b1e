"""An experiment's answer in two sentences: which method won, and whether it beats the simple baseline."""

from spark_miml.experiment.results import TIE, TITLES, Results, is_clear

_POOLED_IS = "the simple baseline that reduces each bag to statistics of its features"


def verdict(results: Results) -> str:
    """The winner is tested against the runner-up, which stays a fair test however many entries there are."""
    winner, *others = results.ranked()
    score = f"{TITLES[results.headline]}, {results.spread(winner, results.headline)['mean']:.3f}"
    if not others:
        return f"Only {winner} was run, so it has the best {score}. Add methods to compare it with."
    first = f"{winner} has the best {score}; {_lead(results, others[0], others[0])}."
    pooled = next((name for name in (winner, *others) if _is_pooled(results, name)), None)
    if pooled is None:
        return f"{first} Add pooled, {_POOLED_IS}, to see what single instances are worth."
    if pooled == winner:
        return f"{first} It is {_POOLED_IS}, so looking at single instances gained nothing here."
    if pooled == others[0]:
        return f"{first} That runner-up is {_POOLED_IS}, so the lead is what single instances are worth here."
    lead = _lead(results, pooled, f"{pooled}, {_POOLED_IS},")
    return f"{first} {lead[0].upper()}{lead[1:]}."


def _is_pooled(results: Results, name: str) -> bool:
    return results.runs[name][0]["params"].get("views") == "pooled"


def _lead(results: Results, name: str, described: str) -> str:
    gap = results.paired(name, results.headline)
    lead, margin = -gap["mean"], gap["margin95"]
    if lead <= TIE:
        return f"{described} ties with it"
    digits = 3 if lead >= 0.001 else 5
    start = f"its lead of {lead:.{digits}f} over {described}"
    if margin is None:
        return f"{start} may be noise, which one split cannot tell"
    interval = f"95% interval {lead - margin:z.{digits}f} to {lead + margin:z.{digits}f}"
    return f"{start} is {'more than' if is_clear(gap) else 'within'} noise ({interval})"
