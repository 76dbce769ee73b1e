"""Opens saved models without Spark."""

import os
from pathlib import Path

from spark_miml.errors import InputError
from spark_miml.io.storage.model_format import read_stage
from spark_miml.io.storage.publish import LocalFileSystem, locate
from spark_miml.local.classifier import BagClassifier, MIMLGlocalClassifier, classifier_from
from spark_miml.local.estimator import STAGE


def load_model(path: str | os.PathLike[str]) -> MIMLGlocalClassifier | BagClassifier:
    """Open a saved `MIMLGlocalModel`, whether Spark or `MIMLGlocalClassifier` wrote it."""
    path = os.path.expanduser(path)
    found = Path(locate(LocalFileSystem(), path))
    if not found.exists():
        raise InputError(f"There is no model at {path}.")
    saved = read_stage(found, path)
    if saved.name != STAGE or saved.state is None:
        raise InputError(f"{path} holds a {saved.name}, not a {STAGE}.")
    return classifier_from(saved)
