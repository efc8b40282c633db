"""Times the product beside its peers. `python -m benchmarks --help` says how."""
