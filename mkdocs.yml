site_name: jaxnoise
site_description: Learning from wrong labels, in JAX.
exclude_docs: "*.py"

theme:
  name: readthedocs
  highlightjs: false # It would load from the network.

nav:
  - Start: index.md
  - The library:
      - library.md
      - losses.md
      - methods.md
      - theory.md
      - noise.md
  - The trainer:
      - dataframes.md
      - your-data.md
      - audit.md
      - training.md
      - data.md
      - language.md
      - sweeps.md
      - reports.md
      - extending.md
      - scaling.md
  - Measurements:
      - papers.md
      - results.md
      - performance.md
  - API reference:
      - api/losses.md
      - api/labels.md
      - api/noise.md
      - api/theory.md
      - api/methods.md
      - api/audit.md
      - api/estimator.md
      - api/commands.md

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/fence_examples.py]
            members_order: alphabetical
            separate_signature: true
            show_root_toc_entry: false
            show_source: false
