"""The importer of Spark ML's models."""
