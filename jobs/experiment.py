"""spark-submit --py-files spark_miml.zip jobs/experiment.py FLAGS, as for `spark-miml experiment`."""

import sys

from spark_miml.cli import main

if __name__ == "__main__":
    sys.exit(main(["experiment", *sys.argv[1:]]))
