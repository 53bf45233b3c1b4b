site_name: jaxbreak
site_description: Is a neural PDE surrogate worth training?
use_directory_urls: false # so that the built site opens from a folder

theme:
  name: material
  font: false # the reader's own, so that nothing is loaded from another host
  features: [content.code.copy, navigation.footer, navigation.sections]
extra:
  generator: false
extra_css: [style.css]

nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - How to:
      - Find a surrogate that pays off: search.md
      - Bring your own solver: own.md
      - Bring a solver on meshes: meshes.md
      - Bring your own network: networks.md
      - Bring your own data: data.md
      - Bring a trained model: external.md
      - Fine-tune a pretrained model: pretrained.md
      - Race an inverse problem: inverse.md
      - Decide whether to train: deciding.md
      - Read a result: results.md
      - Share and compare results: sharing.md
      - Deploy a model: deploying.md
      - Run on a GPU: gpu.md
      - Run on a cluster: clusters.md
      - Change a study and rerun it: reuse.md
  - The protocol: protocol.md
  - Reference:
      - Study files: studies.md
      - Commands: commands.md
      - Python: python.md
      - Classes for your own work: classes.md
      - Models: models.md
      - Periodic problems: problems.md
      - Darcy flow: darcy.md
      - An elastic plate: elasticity.md
      - BreakFlow: breakflow.md
  - Reproducing the paper:
      - Experiments: experiments.md
      - Findings: findings.md
      - Departures: departures.md

exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/hooks.py]
watch: [jaxbreak]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      custom_templates: docs/templates
      handlers:
        python:
          paths: [.]
          options:
            docstring_options:
              # The arguments of a class of settings are its fields.
              warn_unknown_params: false
              warn_missing_types: false
              returns_multiple_items: false
            docstring_section_style: list
            heading_level: 3
            line_length: 80
            members: false
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
