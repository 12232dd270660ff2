"""What each worker of a job with --include runs as it starts. It travels as rayx_job's __init__."""

import os
import tempfile
from pathlib import Path


def enter() -> None:
    """Work in a folder that has links to the job's files. It is this process's own, so trials that
    write there do not meet. It lies in Ray's cache, and goes when that is cleared.
    """
    here = Path(__file__).parent
    os.chdir(tempfile.mkdtemp(dir=here))
    for entry in (here / "code").iterdir():
        Path(entry.name).symlink_to(entry)
