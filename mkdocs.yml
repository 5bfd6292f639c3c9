site_name: tsablate
site_description: Test whether a change to a price-direction forecaster improved it.
use_directory_urls: false # the built site also opens from the file system
exclude_docs: |
  /hooks.py
  __pycache__/
hooks: [docs/hooks.py]
watch: [src, CHANGELOG.md]
not_in_nav: /experiments/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # web fonts would be requested from Google
  features: [navigation.sections, navigation.footer, content.code.copy]
extra_css: [style.css]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
            members_order: source

nav:
  - Overview: index.md
  - tutorial.md
  - How-to guides:
      - guides/price-files.md
      - guides/many-markets.md
      - guides/study-design.md
      - guides/custom-versions.md
      - guides/custom-models.md
      - guides/trading-rules.md
      - guides/tuning.md
      - guides/external-predictions.md
      - guides/confirmation.md
      - guides/prediction.md
      - guides/reproducibility.md
      - guides/python.md
      - guides/mlflow.md
      - guides/clusters.md
  - Reference:
      - reference/api.md
      - reference/cli.md
      - reference/configuration.md
      - reference/input-formats.md
      - reference/output-files.md
  - Methods:
      - methods/price-cleaning.md
      - methods/pipeline.md
      - methods/leakage.md
      - methods/backtest.md
      - methods/metrics.md
      - methods/inference.md
  - Project:
      - results.md
      - performance.md
      - related-tools.md
      - architecture.md
      - CHANGELOG.md
