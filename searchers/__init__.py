"""Tune Searchers. They save their state as JSON and restore it exactly.

Names are imported on first use, so that CMA-ES does not import torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
