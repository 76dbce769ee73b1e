import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from tests.cli.conftest import run  # noqa: F401

GUIDE = (Path(__file__).parents[2] / "docs/events.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_guides_commands_make_next_months_list(run, spark):  # noqa: F811
    names = {}
    exec(re.search("```python\n(.*?)```", GUIDE, re.DOTALL)[1], names)
    data, *commands = re.search("```sh\n(.*?)```", GUIDE, re.DOTALL)[1].splitlines()
    printed = [run(*shlex.split(line.replace("$data", data.split('"')[1]))[1:]).out for line in commands]
    assert re.search(r"amount +instance +number", printed[0])
    assert "column 'age': number, one value a bag" in printed[1]
    assert float(re.search(r'"areaUnderROC": ([\d.]+)', Path("metrics.json").read_text())[1]) > 0.8
    scores = pd.read_csv("next.csv").sort_values("id")
    september = names["cases_at"](pd.Timestamp("2024-09-01"))
    assert roc_auc_score(september.returns, scores["probability:returns"]) > 0.8
