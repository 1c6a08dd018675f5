"""Builds the models outside the zoo as cases: `python build_others.py OUT [NAME...]`."""

from zoo import others
from zoo.build import main

if __name__ == "__main__":
    main(others.MODELS)
