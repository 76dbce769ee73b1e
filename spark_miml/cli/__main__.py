import sys

from spark_miml.cli import main

sys.exit(main())
