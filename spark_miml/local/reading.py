"""Files as numpy arrays."""

import os
from typing import Any

from spark_miml.io.local_reader import LabelledBags, read_local


def read_bags(path: str | os.PathLike[str], **options: Any) -> LabelledBags:
    """A file's `ids`, `bags`, `labels`, `label_names` and `feature_names`, with `io.read_bags`'s options."""
    return read_local(path, **options)
