"""The packages are found here, since pyproject.toml cannot both search for some and map others."""

from setuptools import find_packages, setup

setup(packages=[*find_packages(include=["rayx*"]), "rayx.searchers", "rayx.trainables"])
