"""One importer for each source library. Only these know a library's quirks."""
