# Turn on with: .venv/bin/pre-commit install
repos:
  - repo: local
    hooks:
      - id: nbstripout
        name: strip notebook outputs
        language: python
        additional_dependencies: [nbstripout]
        entry: nbstripout --keep-id
        types: [jupyter]
