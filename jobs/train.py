"""spark-submit --py-files spark_miml.zip jobs/train.py FLAGS, with the flags of `spark-miml train`."""

import sys

from spark_miml.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
