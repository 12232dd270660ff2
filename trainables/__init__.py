"""Tune Trainables and the pool of warm evaluators.

Names are imported on first use, so that an evaluator does not import Tune.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
