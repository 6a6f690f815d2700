# `python run.py docs` builds the site with Zensical, which reads this file.
site_name: forest
site_description: Fast, exact training and prediction for tree ensembles
site_dir: build/site

theme:
  font: false  # The site loads nothing from other hosts.
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - tables
  - toc:
      permalink: true
      toc_depth: 3
  - pymdownx.highlight
  - pymdownx.superfences

validation:
  invalid_links: true
  invalid_link_anchors: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Overview: index.md
  - Installation: installation.md
  - Five-minute start: quickstart.md
  - Guides:
      - Speed up a model: usage.md
      - Train a forest: estimators.md
      - Use data frames: tables.md
      - Ship a Pipeline as one file: pipelines.md
      - Convert wrappers and ensembles: wrappers.md
      - Score a nightly table: batch.md
      - Score DuckDB and Polars results: streams.md
      - Score on Spark: spark.md
      - Serve a model: serving.md
      - Log a model to MLflow: mlflow.md
      - Explain a decision: explanations.md
      - Give a range: quantiles.md
      - Make a forest smaller: compression.md
      - Predict on a GPU: gpu.md
      - Use the ops: ops.md
  - Reference:
      - Supported models: models.md
      - API: api.md
      - Limits: limits.md
      - Benchmarks: benchmarks.md
      - File format: file-format.md
      - Changelog: changelog.md
  - Development:
      - Contributing: contributing.md
      - A tour of the code: engine.md
      - How the trainer works: training.md
