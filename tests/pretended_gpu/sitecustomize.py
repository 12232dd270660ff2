"""Gives the pretended GPU to each process with this folder on its PYTHONPATH, once it has torch."""

import sys
from importlib.machinery import PathFinder


class AfterTorch(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if name != "torch":
            return None
        spec = super().find_spec(name, path, target)
        load = spec.loader.exec_module

        def load_and_pretend(module):
            load(module)
            __import__("pretended_cuda").pretend()

        spec.loader.exec_module = load_and_pretend
        return spec


sys.meta_path.insert(0, AfterTorch)
