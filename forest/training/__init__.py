"""A trainer that grows scikit-learn's trees. docs/training.md explains how."""
