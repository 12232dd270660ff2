import json
import sqlite3
from contextlib import closing

import pytest

import rayx
from rayx import InputError

FILES = {
    "journal.log": ('{"op_code": 0, "worker_id": "w", "study_name": "s"}\n', "Optuna journal"),
    "state.json": (json.dumps({"log_history": [{"loss": 1}]}, indent=2), "Hugging Face"),
    "out/checkpoint-5/trainer_state.json": ("{}", "Hugging Face"),
    "mlruns/0/meta.yaml": ("artifact_location: x\n", "MLflow"),
    "wandb/run-1/files/wandb-summary.json": ('{"loss": 1}', "Weights & Biases"),
    "tb/events.out.tfevents.1.host": ("\x18\0\0brain.Event:2", "TensorBoard"),
    "settings.json": (json.dumps({"trials": [{"loss": 1}]}, indent=2), "JSON document"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_of_another_tool_is_refused_and_so_is_its_folder(name, tmp_path):
    text, what = FILES[name]
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(text)
    for source in {name, name.partition("/")[0]}:
        with pytest.raises(InputError, match=f"{what}.* does not read"):
            rayx.analyze(tmp_path / source)


def test_a_database_is_refused_with_what_to_export(tmp_path):
    with closing(sqlite3.connect(tmp_path / "s.db")) as database:
        database.execute("CREATE TABLE studies (study_id INTEGER)")
    for source in (tmp_path / "s.db", f"sqlite:///{tmp_path}/s.db"):
        with pytest.raises(InputError, match=r"does not read.*trials_dataframe"):
            rayx.analyze(source)
