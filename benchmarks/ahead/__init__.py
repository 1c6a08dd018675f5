"""The benchmarks of models that are compiled ahead of time, which `bundles.py` runs."""
