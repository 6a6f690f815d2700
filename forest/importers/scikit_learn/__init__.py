"""The importer of scikit-learn's models and Pipelines."""
