"""Find equally good models that disagree, and check which conclusions of a search hold up.

import rayx

summary = rayx.rashomon(model="mlp", data="digits", out="runs/a")
model = rayx.open_run("runs/a").members[0].load()
"""

import lazy_loader

__version__ = "0.1.0"
# The names are in __init__.pyi. Each is imported on first use, so nobody waits for torch in vain.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
