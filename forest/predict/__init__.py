"""Prediction for any number of rows, behind the one interface that `Forest` uses."""
