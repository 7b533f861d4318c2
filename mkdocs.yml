site_name: gmjax
strict: true
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/generate.py]
watch: [gmjax]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # which would need a network
  navigation_depth: 3
extra_css: [site.css]

markdown_extensions:
  - toc: {permalink: true}
  - attr_list
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/generate.py:FencedExamples]
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
              warn_unknown_params: false  # it cannot see the arguments of a Flax module
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false  # colouring it would be most of the time to build

nav:
  - README.md
  - concepts/README.md
  - Guides:
      - guides/tutorial.md
      - guides/discover.md
      - guides/diagnose.md
      - guides/locate.md
      - guides/repair.md
      - guides/gymnasium.md
      - guides/own-environment.md
      - guides/recorded-frames.md
      - guides/importing.md
      - guides/own-network.md
      - guides/memory.md
      - guides/training.md
      - guides/tracking.md
      - guides/own-question.md
      - guides/experiments.md
      - guides/scaling.md
  - The method:
      - method/diagnosis.md
      - method/verdict.md
      - method/statistics.md
      - method/fisher.md
      - method/discover.md
      - method/locate.md
      - method/repair.md
      - method/memory.md
      - method/departures.md
  - Reference:
      - reference/commands.md
      - reference/python.md
      - reference/report.md
      - reference/results.md
      - reference/formats.md
      - reference/sizes.md
      - reference/contract.md
      - reference/environments.md
