"""The notebooks run from top to bottom in a real kernel, and show what their text says."""

import os
import re
from pathlib import Path

import nbclient
import nbformat

FOLDER = Path(__file__).parents[1] / "notebooks"


def printed(name, folder):
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return "".join(x.get("text") or "\n".join(x["data"]) + x["data"]["text/plain"] for x in outputs)


def test_rewards(tmp_path, monkeypatch):
    if data := os.environ["NWSIL_TEST_DATA"]:
        monkeypatch.setenv("NWSIL_DATA", data)
    text = printed("rewards", tmp_path)
    synonyms, nonsense = map(float, re.findall(r"'Wasserstein': ([\d.]+)", text))
    assert synonyms > nonsense + 10
    assert "image/png" in text
    assert f"the second in {'6 of 6' if data else '2 of 2'}" in text


def test_own_model(tmp_path, optimised):
    text = printed("own_model", tmp_path)
    sofa, cake = (float(re.search(rf"'{word}': ([\d.]+)", text)[1]) for word in ("sofa", "cake"))
    before, after = map(float, re.search(r"from ([\d.]+) to (\d\.\d+)", text).groups())
    assert sofa > 5 * cake and after > before + 0.1


def test_train_and_inspect(tmp_path):
    text = printed("train_and_inspect", tmp_path)
    assert "Differences from demo/mle" in text and "image/png" in text
    assert (tmp_path / "report.html").exists()
