"""The run folder. Nothing here imports torch or Ray, unpickles, or runs code from a folder."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
