"""Multi-instance multi-label learning on Apache Spark.

The public API is in `spark_miml.ml` (Spark ML stages), `spark_miml.io` (files) and `spark_miml.local`
(no Spark). Every name that those packages do not export is private.
"""

from spark_miml.errors import InputError

__all__ = ["InputError"]
__version__ = "0.4.0"
