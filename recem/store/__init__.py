"""The Parquet store: a study's only truth."""
