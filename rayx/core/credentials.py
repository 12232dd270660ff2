"""Taking keys, passwords and tokens out of the URIs in a text."""

import re
from typing import Any

_URI = re.compile(r"\b(?P<scheme>[a-z][a-z0-9+]{1,15}:/{1,2})(?P<rest>[^\s\"<>]+)", re.I)
# A key may hold a slash or an @. Without a password, Azure's CONTAINER@ACCOUNT is no secret.
_LOGIN = re.compile(r"^[^/:?]*:(?!\d+/)[^?]*@")
_TOKEN = re.compile(r"^[^/?]*@")
_PARAMETER = re.compile(
    r"(?<=[?&])[\w-]*(sig|signature|secret|token|key|key_?id|password|credential)=[^&']*&?", re.I
)


def without_credentials(value: Any) -> Any:
    """A text, or lists and dicts of texts, without secrets. The rest of each URI stays, so that it
    still works with credentials from the environment.
    """
    if isinstance(value, dict):
        return {key: without_credentials(own) for key, own in value.items()}
    if isinstance(value, list):
        return list(map(without_credentials, value))
    return _URI.sub(_bare, value) if isinstance(value, str) and ":/" in value else value


def _bare(uri: re.Match[str]) -> str:
    rest = _LOGIN.sub("", uri["rest"])
    rest = rest if uri["scheme"].startswith("abfs") else _TOKEN.sub("", rest)
    rest, removed = _PARAMETER.subn("", rest)
    return uri["scheme"] + (rest.rstrip("?&") if removed else rest)
