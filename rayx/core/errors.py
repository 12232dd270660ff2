"""The error for a user's mistake, and the phrases that its messages share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from rayx.core.credentials import without_credentials


class InputError(ValueError):
    """Something given to rayx cannot be used. The message names the cause and the cure."""

    def __init__(self, *parts: object) -> None:
        super().__init__(*map(without_credentials, parts))


def listing(names: Iterable[object], most: int = 6) -> str:
    """'a, b, c and 4 more'."""
    items = [str(name) for name in names]
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def plural(count: int, one: str, many: str = "") -> str:
    """'1 trial' or '2,000 trials'. `many` is the wording for several, if an s does not make it."""
    return f"{count:,} {one if count == 1 else many or f'{one}s'}"


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names nearest to a misspelt one."""
    names = list(known)
    wanted = name.casefold()
    by_leaf = {key: key.casefold().rsplit("/", 1)[-1] for key in names}
    alike = get_close_matches(wanted, {*by_leaf.values(), *map(str.casefold, names)}, n=3)
    close = [key for word in alike for key in names if word in (key.casefold(), by_leaf[key])]
    close += [key for key in names if wanted and wanted in key.casefold()]
    if close:
        return f"Did you mean {listing(dict.fromkeys(close), 4)}?"
    return f"Choose from {listing(names, 20)}." if names else "There are none."


def describe(error: BaseException) -> str:
    """Somebody else's exception as one line."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__


@contextmanager
def blaming(problem: str, cure: str = "") -> Iterator[None]:
    """Whatever a user's file or code makes this block raise becomes 'problem (cause). cure'."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{problem} ({describe(error)}). {cure}".rstrip()) from error
