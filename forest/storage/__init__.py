"""The `.forest` format, which docs/file-format.md specifies."""
