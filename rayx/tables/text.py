"""The text in a file, however it was saved."""

from charset_normalizer import from_bytes

from rayx.core.errors import InputError

_NARROW, _WIDE = ["utf_8", "cp1252"], ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]


def decode(content: bytes, name: object) -> str:
    """UTF-8, UTF-16, UTF-32 or Windows-1252, with any line endings turned into newlines.

    The library's own first choice would misread about one short UTF-8 table in thirty.
    """
    encodings = _WIDE if 0 in content[:40] else _NARROW
    fitting = from_bytes(content, cp_isolation=encodings, threshold=1e9, preemptive_behaviour=False)
    text = str(min(fitting, key=lambda match: match.encoding != "utf_8", default="\0"))
    if "\0" in text:
        raise InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
