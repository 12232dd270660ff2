"""YAML as people type it, read safely and within limits."""

import re
from pathlib import Path
from typing import Any

import yaml

from rayx.errors import InputError
from rayx.runs.text import decode

_MOST_BYTES = 2**20
_MOST_VALUES = 100_000
_DEEPEST = 30


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else []:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"{key.value} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
                if key.tag.endswith(":bool"):  # Contenders may be called on and off.
                    key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


# PyYAML follows YAML 1.1, where 1e-3 is text, 010 is 8, 1:30 is 90 and 2024-01-02 is a date.
_Loader.yaml_implicit_resolvers = {
    first: [entry for entry in entries if not entry[0].endswith((":int", ":float", ":timestamp"))]
    for first, entries in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:int", re.compile(r"[-+]?\d[\d_]{0,30}$"), list("-+0123456789")
)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?((\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?|\.inf)$"),
    list("-+0123456789."),
)
_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value.replace("_", "")))


def read_yaml(path: Path) -> dict[Any, Any]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path} is larger than 1 MiB, the limit for a sweep.")
    text = (
        decode(path.read_bytes(), path)
        .replace("\u00a0", " ")
        .translate(str.maketrans("“”‘’", "\"\"''"))
    )
    text = re.sub(
        r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(4), re.sub(r"(?m)[ \t]+$", "", text)
    )
    text = text.replace("\t", " ")
    try:
        loader = _Loader(text)
        node = loader.get_single_node()
        _check_size(node, path)
        content = node and loader.construct_document(node)
    except yaml.MarkedYAMLError as error:
        line = f"Line {error.problem_mark.line + 1} of " if error.problem_mark else ""
        raise InputError(f"{line}{path} is not valid YAML: {error.problem}.") from None
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {str(error)[:200]}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold keys and values, such as `metric: val_loss`.")
    return content


def _check_size(root: yaml.Node | None, path: Path) -> None:
    """Aliases are counted as what they stand for, so a small file cannot unfold into a huge one."""
    todo, seen = [(root, 0)], 0
    while todo:
        node, depth = todo.pop()
        seen += 1
        if seen > _MOST_VALUES or depth > _DEEPEST:
            raise InputError(
                f"{path} has more than {_MOST_VALUES:,} values or {_DEEPEST} levels, "
                "counting its aliases."
            )
        if isinstance(node, yaml.MappingNode):
            todo += [(part, depth + 1) for pair in node.value for part in pair]
        elif isinstance(node, yaml.SequenceNode):
            todo += [(part, depth + 1) for part in node.value]
