import base64
import csv
import html
import json
import os
import re
import shlex
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from typer.testing import CliRunner

import rayx
from rayx import InputError
from rayx.cli import app
from rayx.commands.rashomon.results import RashomonSet
from rayx.data.loans import synthetic_loans
from rayx.report.cases import Slider, explored
from rayx.report.chances import case_name
from rayx.report.contents import write_report
from rayx.report.page import _chart
from rayx.report.section import Chart, Report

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
    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(source)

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
    assert page.tags.count("script") == 2  # The cases, and what shows them.
    assert all(link.startswith(("data:image/", "#")) for link in page.links)
    first, record = found.answers[0], rayx.open_run(binary.out).record
    assert f"For {round(400 * binary.ambiguity)} of 400 test samples" in first["finding"]
    assert page.text.index(first["finding"]) < page.text.index("What was audited")
    assert not re.search("[ετρκδ]|NLL|AUROC|r =", str(found.answers))
    for fact in (
        record.about.model.weights_fingerprint[:12],
        record.manifest["created"],
        "5% above",
    ):
        assert fact in page.text
    assert "Discrepancy: The largest share" in page.text
    assert all(page.text.count(answer.chart.caption) == 1 for answer in found.page.answers)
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
    changed = found.predicted[:first] != found.reference_predicted
    assert early["ambiguity"] == growth["ambiguity"][first] == changed.any(0).mean()
    assert early["discrepancy"] == growth["discrepancy"][first] == changed.mean(1).max()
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
    with pytest.raises(InputError, match="is an input of"):
        rayx.analyze(tmp_path / "t.csv", export_trials=tmp_path / "t.csv")
    with pytest.raises(InputError, match=r"must end in \.html"):
        rayx.analyze(tmp_path / "t.csv", report=tmp_path / "t.csv")


def test_the_command_in_a_report_repeats_the_run(tmp_path):
    synthetic_loans(600).to_csv(data := tmp_path / "my loans.csv", index=False)
    options = {"label": "outcome", "drop": "sex,applicant", "threshold": 0.4, "post_hoc": False}
    first = rayx.train("linear", data, tmp_path / "a", seed=3, **options)
    words = shlex.split(dict(rayx.analyze(first.out).page.audited[0].rows)["To repeat it"])
    again = CliRunner().invoke(app, [*words[1:-1], str(tmp_path / "b")])
    assert again.output.strip().splitlines()[-1].strip().startswith("rayx analyze")
    assert rayx.open_run(tmp_path / "b").summary == rayx.open_run(first.out).summary


def test_tick_labels_differ():
    def draw(ax):
        ax.plot([0.0010, 0.0012])
        ax.yaxis.set_major_formatter("{x:.1%}")
        axes.append(ax)

    axes = []
    _chart(Chart("", draw))
    labels = [label.get_text() for label in axes[0].get_yticklabels()]
    assert len(set(labels)) == len(labels) > 3


def in_a_browser(report, steps):
    """What `steps` return. The report allows only its own script, so a page around it acts."""
    browser = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if not browser:
        pytest.skip("no Chromium on PATH")
    (observer := report.with_name("observer.html")).write_text(
        f"""<script>function look(page) {{
          let root = page;
          const $ = (selector) => root.querySelector(selector);
          const all = (selector, within = root) => [...within.querySelectorAll(selector)];
          const texts = (selector, within) => all(selector, within).map((own) => own.textContent);
          const type = (selector, value) => {{
            const named = [...$(selector).options ?? []].find((own) => own.text === value);
            $(selector).value = named?.value ?? value;
            $(selector).dispatchEvent(new Event("input", {{ bubbles: true }}));
          }};
          const filter = (name, what, value) => {{
            type(".column", name);
            type(`[aria-label="${{name}}: ${{what}}"]`, value);
            return $(".shown").textContent;
          }};
          {steps}
        }}</script><iframe src="{report.name}"
          onload="document.title = JSON.stringify(look(this.contentDocument))"></iframe>"""
    )
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *("--allow-file-access-from-files", "--host-resolver-rules=MAP * ~NOTFOUND"),
        f"--user-data-dir={report.with_name('profile')}",
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
    ]
    command = [browser, *flags, "--dump-dom", observer.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    return json.loads(html.unescape(re.search("<title>(.*)</title>", shown)[1]))


def test_a_reader_looks_through_the_cases_in_a_real_browser(binary, tmp_path):
    rayx.analyze(binary.out, report=tmp_path / "r.html")
    title, drawn, as_text, flips, case, tighter = in_a_browser(
        tmp_path / "r.html",
        """const flips = () => +$(".groups tr:nth-child(2) td:nth-child(3)").textContent;
        const before = flips();
        type(".find", "test/17");
        type(".epsilon", 0);
        return [page.title, [...page.images].map((each) => each.src.startsWith("data:image/")),
          $(".list").textContent.includes("<script>") || $(".list").textContent.includes("=1+1"),
          before, $(".case b").textContent + $(".case img").tagName, flips()];""",
    )
    assert title.startswith("rayx: binary") and all(drawn) and as_text
    assert tighter < flips == round(400 * binary.ambiguity)
    assert case == "test/17IMG"


def test_a_hundred_thousand_cases_are_filtered_sorted_and_grouped(tmp_path):
    loans = synthetic_loans(100_000).replace({"job": {"care": "</script><b>"}})
    costs = np.random.default_rng(0).random(len(loans)).round(4) / 10 + 1e-5
    columns, weights = (loans[["applicant", "income"]], loans.drop(columns="income")), 1 / costs
    slider = Slider(costs, costs, 0.05, True, "loss", "")
    cases = [explored(*columns, loans["sex"], None, slider, costs, weights) | {"run": ""}]
    write_report(tmp_path / "r.html", Report("many", [], [], [], [], lambda: cases))
    assert (tmp_path / "r.html").stat().st_size < 1e7
    shown, poorest, job, groups = in_a_browser(
        tmp_path / "r.html",
        """filter("age", "from", "61");
        filter("job", "value", "</" + "script><b>");
        all(".list th button")[1].click();
        return [$(".shown").textContent, $(".list td:nth-child(2)").textContent,
          $(".case").textContent, all(".groups tr").slice(2).map((row) => texts("*", row))];""",
    )
    wanted = loans[(loans["age"] > 60) & (loans["job"] == "</script><b>")]
    assert shown.endswith(f"of {len(wanted):,}") and float(poorest) == wanted["income"].min()
    assert "</script><b>" in job
    assert {row[0] for row in groups} == set(loans["sex"])
    for name, _, count, share in groups:
        own = (loans["sex"] == name).to_numpy()
        assert count == f"{(costs[own] <= 0.05).sum():,}"
        assert share == f"{np.average(costs[own] <= 0.05, weights=weights[own]):.1%}"


@pytest.fixture(scope="module")
def contests(tmp_path_factory):
    """Contests of one model under two kinds of bounds and of another under a third; their data."""
    folder, loans = tmp_path_factory.mktemp("contests"), synthetic_loans(1500)
    loans = loans.assign(applicant=np.arange(1500)[::-1], income=loans["income"] + 0.75)
    loans = loans.replace({"job": {"office": "back office"}}).assign(
        split=["train"] * 800 + ["val"] * 636 + ["test"] * 64
    )
    x, y = loans[["sex", "job", "age", "income"]][:800], loans["outcome"][:800]
    steps = make_column_transformer((OneHotEncoder(), ["sex", "job"]), remainder=StandardScaler())
    first, second = (make_pipeline(steps, LogisticRegression(C=c)).fit(x, y) for c in (1, 0.01))
    given = {"label": "outcome", "id_column": "applicant", "split_column": "split"}
    rayx.contest(first, loans, out=folder / "loss", epsilon=0.0125, **given)
    rayx.contest(first, loans, out=folder / "both", within="loss=0.02,accuracy=0.002", **given)
    rayx.contest(second, loans, out=folder / "accuracy", within="accuracy=0.002", **given)
    rayx.contest(first, loans, out=folder / "one", cases=loans[:1].assign(income=29000.75), **given)
    rayx.audit(first, loans, out=folder / "audit", refits=0, **given)
    return folder, loans[-64:]


def test_the_explorers_agree_with_cases_csv_under_several_bounds(contests):
    (folder, loans), names = contests, ["loss", "both", "accuracy", "one"]
    found = rayx.analyze([folder / name for name in names], report=folder / "r.html")
    *shown, controls, one = in_a_browser(
        folder / "r.html",
        """const count = () => +$(".groups tr:nth-child(2) td:nth-child(3)").textContent;
        const each = all(".explorer").slice(0, 3).map((own, at) => {
          root = own;
          const seen = { heading: $("h2").textContent, count: count(), rows: [], steps: {} };
          for (let turn = 0; turn < 6; turn++, $(".next").click()) {
            seen.rows.push(...all(".list tbody tr").map((row) => texts("td", row)));
          }
          seen.header = texts(".list th");
          seen.filtered = filter("worst case", "value", "contested");
          seen.verdict = $(".case").textContent;
          $(".filters button").click();
          for (let step = 0; at === 0 && step <= $(".epsilon").max; step++) {
            $(".epsilon").value = step;  // As a browser does after Back, with no event of its own.
            page.defaultView.dispatchEvent(new Event("pageshow"));
            seen.steps[$(".epsilon-text").textContent] = count();
          }
          return seen;
        });
        type(".find", "7");
        const controls = [texts(".list td:first-child")];
        type(".find", "");
        controls.push(filter("sex", "value", "man"), filter("job", "value", "back office"));
        controls.push(filter("income", "from", "40,000"), filter("income", "to", "1,5"));
        return [...each, controls, all(".case", page)[3].textContent];""",
    )
    for name, seen, answer in zip(names, shown, found.answers, strict=False):
        cases = pd.read_csv(folder / name / "cases.csv", index_col="sample")
        rows = pd.DataFrame(seen["rows"], columns=seen["header"]).astype({"sample": int})
        rows, count = rows.set_index("sample").loc[cases.index], cases["contested"].sum()
        assert 0 < seen["count"] == count < 64 and seen["filtered"].endswith(f"of {count}")
        assert f"{count} of 64" in answer["finding"] and answer["run"] in seen["heading"]
        assert (rows["worst case"] == "contested").equals(cases["contested"])
        assert (rows["retraining"] == "unstable").equals(cases["chance"] >= 0.05)
        assert rows["your model"].tolist() == cases["prediction"].tolist()
        assert re.search(r"It is (un)?stable: .*It is contested", seen["verdict"])
        # Only under the bound on the loss alone does the cost tell all.
        assert (name == "loss") == (count == (cases["flip_cost"] <= 0.0125).sum())
    costs = pd.read_csv(folder / "loss/cases.csv")["flip_cost"]
    assert shown[0]["steps"]["1.25%"] == shown[0]["count"]
    for epsilon, count in shown[0]["steps"].items():
        assert count == (costs <= float(epsilon[:-1]) / 100).sum()
    wanted = np.cumprod([loans["sex"] == "man", loans["job"] == "back office"], 0).astype(bool)
    counts = [*wanted.sum(1), (loans["income"][wanted[1]] >= 40_000).sum()]
    assert controls[0] == ["7"] and "“1,5” is not a number" in controls[4]
    assert [int(text.split()[-1]) for text in controls[1:4]] == counts
    assert "income29000.75" in one


def test_a_joint_report_says_which_model_each_answer_is_about(contests):
    folder, _ = contests
    page = rayx.analyze([folder / name for name in ("loss", "accuracy", "audit")]).page
    models = {own.run.split(",")[0]: own.run.split()[-1] for own in page.answers}
    assert models["run loss"] == models["run audit"] != models["run accuracy"]
    assert len({(own.title, own.run) for own in page.sections}) == len(page.sections)
    assert "scikit-learn" in dict(page.audited[0].rows)["Versions"]
    cautions = {caution for own in page.answers for caution in own.cautions}
    assert cautions and not any(cautions & set(own.warnings) for own in page.details)
    said = CliRunner().invoke(app, ["analyze", str(folder / "loss")]).output
    assert (
        said.count("Warning: The chance is an estimate") == said.count("leaves out the refit") == 1
    )
    assert "income 29000.75" in case_name(rayx.open_run(folder / "one").summary["answers"][0])


def test_names_in_any_script_stay_text_in_a_chart():
    url = _chart(Chart("", lambda ax: ax.set_xlabel("年齢 <b>\x01")))
    drawn = ElementTree.fromstring(base64.b64decode(url.partition(",")[2]))
    assert "年齢 <b>" in "".join(drawn.itertext())


def test_summaries_runs_and_reports_display_in_a_real_kernel(binary):
    manager, client = pytest.importorskip("jupyter_client.manager").start_new_kernel()
    shown = []
    try:
        client.execute_interactive(
            f"import rayx; run = rayx.open_run({binary.out!r})\n"
            f"display(run.summary, run, rayx.analyze({binary.out!r}, ensemble=False))",
            output_hook=lambda message: shown.append(message["content"].get("data", {})),
            timeout=120,
        )
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    summary, run, report = (each["text/html"] for each in shown if each)
    assert f'<th>members</th><td style="text-align:left">{binary.members}<' in summary
    assert "rayx rashomon run of 40 trials" in run
    assert report.startswith("<iframe") and "Do equally good models disagree" in report
    assert "<script" not in summary + run + report
