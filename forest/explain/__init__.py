"""Exact SHAP values, and the reasons for each row that they give."""
