"""Adapters that read users' arrays, tables and dicts as blocks of numbers."""
