site_name: jaxsid
site_dir: build/manual
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
not_in_nav: figures/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            separate_signature: true
            members_order: source
            filters: ["!^_", "!^tree_"]
            docstring_options: {warnings: false}
nav:
  - Start: index.md
  - Tutorials: [tutorial.md, mpc.md, monte-carlo.md]
  - Get records ready: [data.md, diagnosis.md, frequency-estimate.md, systems.md]
  - Fit a model:
      - identify.md
      - process-models.md
      - physical-models.md
      - arx-and-polynomials.md
      - training.md
      - rbf.md
  - Judge it: [report.md, validation.md]
  - Use it:
      - models.md
      - tuning.md
      - filter.md
      - linearisation.md
      - export.md
      - model-files.md
  - Extend jaxsid: [own-cell.md, own-family.md, evolve.md]
  # docs/hooks.py adds a page of docstrings for each part of api.md.
  - Reference: [api.md, cli.md, coming-from.md, changelog.md]
  - Background: [architecture.md, devices.md, papers.md, benchmarks.md]
