"""Builds the benchmark models as cases: `python build_zoo.py OUT [NAME...]`."""

from zoo import loops, ranking, signals, text, vision
from zoo.build import main

if __name__ == "__main__":
    main([*ranking.MODELS, *text.MODELS, *vision.MODELS, *loops.MODELS, *signals.MODELS])
