"""`core`'s Dataset on Spark: from a DataFrame to cached blocks, and passes over them."""
