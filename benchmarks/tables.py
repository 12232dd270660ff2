"""The time to read a table of samples, at two sizes, with and without stray quotation marks.

python benchmarks/tables.py
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from rayx import InputError
from rayx.core.location import Location
from rayx.tables.frames import frames_in
from rayx.tables.header import Hints

NOTES = {"clean": "fine", "an inch mark": 'a 5" disk', "a quote that is never closed": '"big'}


def seconds(count, note):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(count, 6)).round(3)).add_prefix("x")
    table = table.assign(id=np.arange(count), note="fine")
    table.loc[count * 9 // 10, "note"] = note
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(file := Path(folder, "t.csv"), index=False, quoting=3)
        start, hints = time.process_time(), Hints(samples=True, text=["id"])
        try:
            outcome = f"{sum(map(len, frames_in(Location.of(file), 't.csv', hints))):,} rows"
        except InputError:
            outcome = "refused"
        return time.process_time() - start, outcome


for name, note in NOTES.items():
    (small, _), (large, outcome) = (seconds(count, note) for count in (100_000, 1_000_000))
    print(f"{name}: {small:.2f} s and {large:.2f} s, {large / small:.1f} times as long; {outcome}")
