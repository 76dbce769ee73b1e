"""spark-submit --py-files spark_miml.zip jobs/evaluate.py FLAGS, with the flags of `spark-miml evaluate`."""

import sys

from spark_miml.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
