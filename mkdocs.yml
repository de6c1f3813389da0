site_name: oml-runner
# `make docs` gathers the pages and the files that they name there, so each relative link is the
# same on the site as in a clone.
docs_dir: site/pages
site_dir: site/html
exclude_docs: __pycache__/
use_directory_urls: false
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [runner, analysis]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            separate_signature: true
            show_signature_annotations: true
            members_order: source
            filters: ["!^_"]

nav:
  - Start:
      - README.md
      - docs/tutorial.md
  - Studies:
      - docs/specs.md
      - docs/scenarios.md
      - docs/methods.md
      - docs/data.md
      - docs/extending.md
      - docs/measurements.md
      - docs/lifecycle.md
      - docs/cluster.md
      - docs/analysis.md
      - docs/python.md
  - Figures:
      - docs/results.md
      - docs/performance.md
  - Reference:
      - docs/api.md
      - docs/storage.md
      - docs/architecture.md
      - docs/glossary.md
      - CHANGELOG.md
