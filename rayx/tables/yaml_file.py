"""YAML as people type it, read safely and within limits."""

import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode
from ruamel.yaml.error import MarkedYAMLError

from rayx.core.errors import InputError, blaming
from rayx.tables.text import decode

_MOST_BYTES, _MOST_VALUES, _DEEPEST = 2**20, 100_000, 30
_AS_TYPED = str.maketrans("“”‘’\u00a0", "\"\"'' ")


def read_yaml(path: Path) -> dict[Any, Any]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path} is larger than 1 MiB, the limit for a sweep.")
    return parse_yaml(path.read_bytes(), path)


def parse_yaml(saved: bytes, path: object) -> dict[Any, Any]:
    text = re.sub(r"(?m)[ \t]+$", "", decode(saved, path).translate(_AS_TYPED))
    yaml = YAML(typ="safe", pure=True)
    with blaming(f"{path} is not valid YAML"):
        try:
            node = yaml.compose(text.expandtabs(4))
            content = node and yaml.constructor.construct_document(_checked(node, path))
        except MarkedYAMLError as error:
            problem = re.sub(
                r'(?s)found duplicate key "(.*?)".*', r"\1 is given twice", error.problem
            )
            line = error.problem_mark.line + 1
            raise InputError(f"Line {line} of {path} is not valid YAML: {problem}.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold keys and values, such as `metric: val_loss`.")
    return content


def _checked(root: Node, path: object) -> Node:
    """Aliases count as what they stand for, so a small file cannot unfold into a huge one. On the
    way, values such as `yes` and `off` become true and false, and dates stay text.
    """
    todo = [(root, 0)]
    for node, depth in todo:
        if len(todo) > _MOST_VALUES or depth > _DEEPEST:
            raise InputError(
                f"{path} has more than {_MOST_VALUES:,} values or {_DEEPEST} levels, "
                "counting its aliases."
            )
        if isinstance(node, MappingNode):
            todo += [(value, depth + 1) for _, value in node.value]
            todo += [(key, depth + 1) for key, _ in node.value if not isinstance(key, ScalarNode)]
        elif not isinstance(node, ScalarNode):
            todo += [(part, depth + 1) for part in node.value]
        elif str(node.tag).endswith(":timestamp"):
            node.tag = "tag:yaml.org,2002:str"
        elif not node.style and node.value.lower() in ("yes", "no", "on", "off"):
            node.tag = "tag:yaml.org,2002:bool"
    return root
