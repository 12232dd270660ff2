import csv
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import recall_score, roc_auc_score

import rayx
from rayx import InputError
from rayx.analysis import ambiguity, discrepancy
from rayx.runs.rashomon import RashomonSet

NAMES = ("<script>document.title='ran'</script>", "=1+1")


@pytest.fixture(scope="module")
def binary(ray_session, tmp_path_factory):
    """A two-class Rashomon run on small pictures, with hostile class names."""
    random = np.random.default_rng(0)
    data = {"class_names": NAMES}
    for split in ("train", "val", "test"):
        labels = np.arange(400) % 2
        pixels = random.normal(110, 40, (400, 4, 4)) + 18 * labels[:, None, None]
        data[split] = (pixels.clip(0, 255).astype(np.uint8), labels)
    out = tmp_path_factory.mktemp("binary")
    return rayx.rashomon("mlp", data, out, budget=40, lr=0.01, mean=0.47, std=0.16, epochs=3)


@pytest.fixture
def hostile_table():
    return pd.DataFrame(
        {
            "trial": [*NAMES, "$\\frac$", "-2+3"] * 6,
            "@kind": NAMES * 12,
            "$\\lr$": np.arange(24.0),
            "loss": np.cos(np.arange(24)),
        }
    )


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_rashomon_report_is_self_contained_and_keeps_names_as_text(binary, tmp_path):
    found = rayx.analyze(binary.out, report=tmp_path / "r.html")
    page = Page((tmp_path / "r.html").read_text())
    assert found.rashomon["ambiguity"] == binary.ambiguity > 0
    assert all(finding in page.text for finding in found.findings)
    assert all(name in page.text for name in NAMES)
    assert "script" not in page.tags
    assert all(link.startswith(("data:image/", "#")) for link in page.links)
    assert sum(link.startswith("data:image/svg") for link in page.links) == 13
    assert "--group COLUMN --compare A B" in page.text


def test_recall_auroc_and_the_samples_equal_plain_computations(binary, tmp_path):
    found = rayx.analyze(binary.out, export_samples=tmp_path / "s.parquet", ensemble=False)
    run = rayx.open_run(binary.out)
    labels = run.record.labels("test")
    outputs = np.array([m.log_probs() for m in (run.reference, *run.members)])
    areas = [roc_auc_score(labels, each[:, 1]) for each in outputs]
    stated = re.match(
        r"AUROC runs from ([\d.]+) to ([\d.]+);",
        next(f for f in found.findings if f.startswith("AUROC")),
    ).groups()
    assert list(map(float, stated)) == pytest.approx([min(areas), max(areas)], abs=1e-4)
    recall = np.array([recall_score(labels, each.argmax(1), average=None) for each in outputs])
    table = next(section for section in found.sections if section.title == "By class").parts[-1]
    assert {row[0]: row[-2:] for row in table.rows} == {
        name: (f"{recall[:, c].min():.1%}", f"{recall[:, c].max():.1%}")
        for c, name in enumerate(NAMES)
    }
    samples = pd.read_parquet(tmp_path / "s.parquet")
    assert (
        samples["disagreeing"].tolist()
        == (outputs.argmax(2) != outputs[0].argmax(1)).sum(0).tolist()
    )
    assert samples["label"].tolist() == [NAMES[label] for label in labels]


def test_growth_and_filters_measure_subsets_of_the_members(searched):
    found = RashomonSet(rayx.open_run(searched.out).record)
    first = int((found.members["generation"] < 3).sum())
    growth = found.growth(np.arange(len(found.members)))
    early = rayx.analyze(searched.out, where="generation<3", ensemble=False).rashomon
    predicted = (found.reference_predicted, found.predicted[:first])
    assert early["ambiguity"] == growth["ambiguity"][first] == ambiguity(*predicted)
    assert early["discrepancy"] == growth["discrepancy"][first] == discrepancy(*predicted)
    assert early["vpr"] == pytest.approx(growth["viable range"][first])


def test_csv_keeps_formulas_as_text_and_reads_back(hostile_table, tmp_path):
    options = {"metric": "loss", "group": "@kind", "compare": NAMES}
    rayx.analyze(
        hostile_table, **options, report=tmp_path / "r.html", export_trials=tmp_path / "t.csv"
    )
    page = Page((tmp_path / "r.html").read_text())
    assert "script" not in page.tags
    assert f"Does {NAMES[0]} beat =1+1?" in page.text
    assert "rayx.log_predictions" in page.text
    with (tmp_path / "t.csv").open() as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert {"'=1+1", "'-2+3", "'@kind"} <= set(cells)
    assert not [cell for cell in cells if re.match(r"[=+@]|-(?!0\.)", cell)]
    pd.testing.assert_frame_equal(
        rayx.read_trials(tmp_path / "t.csv"), rayx.read_trials(hostile_table)
    )


def test_an_input_is_never_overwritten(hostile_table, tmp_path):
    hostile_table.to_csv(tmp_path / "t.csv")
    with pytest.raises(InputError, match="being read"):
        rayx.analyze(tmp_path / "t.csv", export_trials=tmp_path / "t.csv")
    with pytest.raises(InputError, match=r"must end in \.html"):
        rayx.analyze(tmp_path / "t.csv", report=tmp_path / "t.csv")


# The report forbids scripts of its own, so a page around it does the looking.
OBSERVER = """<iframe src="r.html" onload="
  const page = this.contentDocument, pictures = [...page.images];
  document.title = [page.title, page.scripts.length, pictures.length,
    pictures.filter(p => p.naturalWidth > 0).length,
    page.body.innerText.includes('<script>')].join('|')
"></iframe>"""


def test_the_report_loads_in_a_real_browser(binary, tmp_path):
    browser = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if not browser:
        pytest.skip("no Chromium on PATH")
    rayx.analyze(binary.out, report=tmp_path / "r.html")
    (tmp_path / "observer.html").write_text(OBSERVER)
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *(
            "--disable-background-networking",
            "--disable-component-update",
            "--allow-file-access-from-files",
        ),
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path / 'profile'}",
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
    ]
    shown = subprocess.run(
        [browser, *flags, "--dump-dom", (tmp_path / "observer.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    )
    title, scripts, pictures, drawn, as_text = re.search("<title>(.*)</title>", shown.stdout)[
        1
    ].split("|")
    assert (title.startswith("rayx: binary"), scripts, as_text) == (True, "0", "true")
    assert int(drawn) == int(pictures) > 8
