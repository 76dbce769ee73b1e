"""spark-submit --py-files spark_miml.zip jobs/score.py FLAGS, with the flags of `spark-miml score`."""

import sys

from spark_miml.cli import main

if __name__ == "__main__":
    sys.exit(main(["score", *sys.argv[1:]]))
