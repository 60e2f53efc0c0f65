site_name: wonham
site_description: Hidden Markov models and the Wonham filter
use_directory_urls: false  # so that site/index.html opens from the disk

theme:
  name: material
  font: false
  features: [navigation.footer, navigation.sections]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - tutorial.md
  - Guides:
      - Market regimes: guides/market-regimes.md
      - guides/machine-monitoring.md
      - guides/animal-movement.md
      - guides/clinical-panel.md
      - guides/tagging.md
      - guides/genome-segmentation.md
      - guides/alignment.md
      - The Wonham filter and continuous time: continuous-time.md
  - Models:
      - Models and verbs: models.md
      - emissions.md
      - streams.md
      - decisions.md
      - Several channels: multivariate.md
      - chains.md
      - covariates.md
      - Regressions: regression.md
      - garch.md
  - Fitting:
      - Maximum likelihood: fitting.md
      - uncertainty.md
      - many-models.md
      - Bayesian: bayes.md
  - Data:
      - data.md
      - files.md
      - large-data.md
      - dask.md
  - Showing:
      - pictures.md
      - Explanations: explain.md
  - Other libraries:
      - Comparison: comparison.md
      - from-r.md
      - benchmarks.md
      - hmmlearn.md
      - scikit-learn.md
      - pytorch.md
  - Reference:
      - commands.md
      - formulas.md
      - limits.md
      - Python:
          - reference/models.md
          - reference/data.md
          - reference/emissions.md
          - reference/chains.md
          - reference/results.md
          - reference/adapters.md
  - architecture.md
