"""The mathematics, on numpy arrays. Private; never imports pyspark."""
