site_name: materializer
site_description: Materialized views for YDB, kept up to date from change feeds
strict: true
use_directory_urls: false # So the built pages open from a folder, with no server.
exclude_docs: "*.py"

theme:
  name: readthedocs
  highlightjs: false # Pygments colours the code as the pages are built.
  navigation_depth: 3
extra_css: [style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            extensions: [docs/private_parameters.py]
            filters: ["!^_"]
            heading_level: 2
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Contents: index.md
  - Tutorial: tutorial.md
  - "How to: write views":
      - how-to/joins.md
      - how-to/rollups.md
      - how-to/read-models.md

  - "How to: use them in an application":
      - how-to/service.md
      - how-to/fastapi.md
      - how-to/alembic.md
      - how-to/replicas.md
      - how-to/deliveries.md
      - how-to/marketplace.md

  - "How to: test":
      - how-to/trying.md
      - how-to/testing.md
      - how-to/ci.md

  - "How to: deploy":
      - how-to/doctor.md
      - how-to/deploying.md
      - how-to/rebuilding.md
      - how-to/upgrading.md

  - "How to: operate":
      - runbook.md
      - how-to/missing-row.md
      - how-to/tuning.md
      - how-to/handlers.md
      - how-to/cluster.md
      - how-to/shared-mode.md

  - Reference:
      - reference/language.md
      - reference/expressions.md
      - reference/groups.md
      - reference/subqueries.md
      - reference/handlers.md
      - reference/commands.md
      - reference/query.md
      - reference/offline-check.md
      - reference/migration-files.md
      - reference/configuration.md
      - reference/replicas.md
      - reference/deliveries.md
      - reference/http.md
      - reference/problems.md
      - reference/explain.md
      - reference/metrics.md
      - reference/deploys.md
      - reference/rebuilds.md
      - reference/cluster.md
      - reference/probes.md
      - reference/requirements.md
      - reference/permissions.md
      - reference/pytest.md
      - reference/local-server.md
      - reference/local-server-yql.md
      - reference/glossary.md
      - reference/figures.md

  - "Reference: Python":
      - reference/library.md
      - reference/python/materializer.md
      - reference/python/config.md
      - reference/python/results.md
      - reference/python/errors.md
      - reference/python/replica.md
      - reference/python/fastapi.md
      - reference/python/alembic.md
      - reference/python/testing.md

  - Explanation:
      - explanation/how-it-works.md
      - explanation/guarantees.md
      - explanation/deploys.md
      - explanation/rebuilds.md
      - explanation/scaling.md
      - explanation/throughput.md
      - explanation/replicas.md
      - explanation/deliveries.md
      - explanation/helper-tables.md
      - explanation/costs.md

  - Coming from the Java tool:
      - java/migration.md
      - java/differences.md
      - java/java-form.md
      - java/files-and-commands.md
      - java/operating.md

  - Working on the project:
      - development/architecture.md
      - development/glossary.md
      - development/testing.md
      - development/real-ydb.md
