"""The part of reading and writing that needs a SparkSession."""
