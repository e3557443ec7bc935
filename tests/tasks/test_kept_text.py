"""Every task learns the user's text whole and as written, and `preview` shows it."""

import json
import random
from dataclasses import replace

import pytest

import nwsil
from nwsil.__main__ import main
from nwsil.training import decoding
from nwsil.training.compilation import Mode
from tests.data.pairs.test_pair_files import lines, table, write
from tests.pretrained import ours
from tests.pretrained.chats import experiment_on
from tests.training import tiny

HEADER = ("input", "output")


def fed(config, capsys, **fields):
    flags = [f"--config.{name}={value}" for name, value in fields.items()]
    assert main(["preview", f"--config={config}", *flags, "--json"]) == 0
    return list(map(json.loads, capsys.readouterr().out.split("\n")[:-1]))


def references(found):
    return sorted(text for one in found for text in one["references"])


def words(rng, count):
    return " ".join(rng.choices(["owl", "fox", "hen", "elk", "ant"], k=count))


def test_long_references_are_all_learnt_and_a_batch_is_as_long_as_its_bucket(tmp_path, capsys):
    rng = random.Random(0)
    rows = [(f"in {n}", words(rng, 900 if n % 8 == 0 else 5)) for n in range(160)]
    write(tmp_path, {"a.csv": table([HEADER, *rows])})
    assert references(fed("text_wsil", capsys, **{"data.dir": tmp_path})) == sorted(
        dict(rows).values()
    )

    experiment = experiment_on(tmp_path, **{"mle.batch_size": 4})
    task = experiment.load_task()
    stream = task.stream(task.sized(*experiment)[1]["mle"], 0)
    batches = [stream.batch(step).target for step in range(32)]
    widths = {(x.lengths.max() > 100, x.tokens.shape[-1] > 100) for x in batches}
    assert widths == {(True, True), (False, False)}


def test_long_captions_are_whole_unless_a_limit_is_set_which_is_then_counted(tmp_path, capsys):
    rng = random.Random(0)
    rows = [(f"{n}.jpg", words(rng, 50), "dog") for n in range(20)]
    records = [
        {"id": x, "captions": [y], "objects": [{"label": z, "box": [0.5] * 4}]} for x, y, z in rows
    ]
    write(tmp_path, {"a.jsonl": lines(map(json.dumps, records))})
    fields = {"data.dir": tmp_path / "a.jsonl", "data.min_count": 1}
    assert references(fed("coco_wsil", capsys, **fields)) == sorted(x for _, x, _ in rows)
    config = tiny.config_file(
        tmp_path, "captioning", {"a": "mle"}, data__dir=str(fields["data.dir"])
    )
    assert main(["train", config, f"--workdir={tmp_path / 'run'}"]) == 0
    summary = capsys.readouterr().out.partition("Scores on")[2]
    assert "Training cut 16 of 16 texts to 20 tokens (config.max_length)" in summary


def test_style_transfer_keeps_rare_words_case_and_spacing(tmp_path, capsys):
    texts = [[f"Zor{n}a's soup (No. {n}) was {x}!" for n in range(30)] for x in ("cold", "great")]
    write(tmp_path, {f"train.{style}": lines(texts[style]) for style in (0, 1)})
    assert references(fed("yelp_wsil", capsys, **{"data.dir": tmp_path})) == sorted(
        texts[0] + texts[1]
    )


def test_free_generation_cuts_unspaced_text_into_subwords_and_writes_it_so(tmp_path, capsys):
    rng, letters = random.Random(0), [chr(0x732B + n) for n in range(12)]
    texts = sorted({"".join(rng.choices(letters, k=9)) + "\u3002" for _ in range(80)})
    write(tmp_path, {"a.txt": lines(texts)})
    found = fed("coco_text_wsil", capsys, **{"data.file": tmp_path / "a.txt"})
    assert references(found) == texts and min(len(x["reference_ids"][0]) for x in found) > 3
    fields = {"data__dir": "", "data__file": str(tmp_path / "a.txt"), "method": "mle"}
    config = tiny.config_file(tmp_path, "text", {"a": "mle"}, a__steps=100, **fields)
    assert main(["train", config, f"--workdir={tmp_path / 'run'}"]) == 0
    assert tiny.results(tmp_path / "run")["phases"]["a"]["val"]["BLEU-2"] > 0.2
    written = "".join(nwsil.load(tmp_path / "run").generate(count=20, top_k=12))
    assert len(written) > 60 and " " not in written


def test_the_published_benchmarks_keep_their_words(real_data, capsys):
    for config, folder in [("coco_text_wsil", "texygen-coco"), ("yelp_wsil", "yelp")]:
        for one in fed(config, capsys, **{"data.dir": real_data / folder})[:200]:
            assert len(one["references"][0].split()) == len(one["reference_ids"][0]) - 1


def test_a_preview_shows_the_columns_and_the_swaps_and_needs_no_weights(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("nwsil.training.pretrained.with_weights", None)
    sums = [(f"What is {n} + 7?", f"{n} + 7\n  = {n + 7}", "x") for n in range(10, 40)]
    facts = [(f"who: Ola | age: {n}", f"Ola is {n}.") for n in range(30)]
    write(tmp_path, {"a.csv": table([(*HEADER, "note"), *sums]), "b.csv": table([HEADER, *facts])})
    command = ["preview", "--config=text_wsil", "--config.data.dir=a.csv"]
    assert main(command) == 0
    shown = capsys.readouterr().out
    assert "Left out: 'note'" in shown and "No names are swapped" in shown
    assert " + 7\n  |   = " in shown
    assert main([*command, f"--config.model.pretrained={ours.MODELS / 'llama'}"]) == 0
    assert "| <|user|>What is " in capsys.readouterr().out
    assert main([*command[:2], "--config.data.dir=b.csv"]) == 0
    assert "names are swapped for made-up ones, as in:" in capsys.readouterr().out
    assert {x.name for x in tmp_path.iterdir()} == {"a.csv", "b.csv", "nwsil-cache"}


def test_a_run_on_sums_trains_on_its_rows_alone(tmp_path):
    sums = {f"What is {n} + 7?": f"{n} + 7 = {n + 7}" for n in range(10, 90)}
    write(tmp_path, {"a.csv": table([HEADER, *sums.items()])})
    task = (experiment := experiment_on(tmp_path)).load_task()
    stream, data = task.stream(task.sized(*experiment)[1]["mle"], 0), task._data
    for batch in map(stream.batch, range(5)):
        for source, mask, target in zip(
            batch.inputs.tokens, batch.inputs.mask, batch.target.tokens, strict=True
        ):
            assert sums[data.source.decode(source[mask])] == data.target.decode(target)


def test_code_is_learnt_and_generated_with_a_line_for_each_row(tmp_path, capsys):
    code = {
        f"{x} {n}": f"def {x}(a):\n    return a &lt; b" for x in ("owl", "fox") for n in range(20)
    }
    write(
        tmp_path,
        {"a.csv": table([HEADER, *code.items()]), "new/a.csv": "input\nowl 1\n\nfox 2\nowl 1\n"},
    )
    fields = {"data__dir": str(tmp_path / "a.csv"), "a__steps": 200, "a__batch_size": 8}
    config, run = (
        tiny.config_file(tmp_path, "text_to_text", {"a": "mle"}, **fields),
        tmp_path / "run",
    )
    assert main(["train", config, f"--workdir={run}"]) == 0
    outputs = json.loads((run / "a" / "test_outputs.json").read_text())
    assert all([x["text"]] == x["references"] == [code[x["input"]]] for x in outputs)
    assert nwsil.load(run).generate(["fox 2"]) == [code["fox 2"]]
    capsys.readouterr()
    assert main(["generate", str(run), str(tmp_path / "new/a.csv")]) == 0
    first, _, *rest = capsys.readouterr().out.split("\n")[:-1]
    assert list(map(json.loads, [first, *rest])) == [code[x] for x in ("owl 1", "fox 2", "owl 1")]


@pytest.mark.parametrize("method", ["greedy", "sample", "beam"])
def test_decoding_in_growing_room_gives_the_same_sentences(method, monkeypatch):
    run = tiny.check_config(tiny.config("text_to_text", {"p": "mle"}, max_length=24)).run
    task, _ = tiny.loaded(run)
    phase, parameters = tiny.phase("text_to_text", "mle", max_length=24)
    parameters = tiny.devices.unreplicate(tiny.advance(phase, parameters, 12)[0].parameters)
    settings, found = replace(run.decode, method=method, beam_size=3, length_penalty=1.0), []
    for room in (1000, 9):
        monkeypatch.setattr(decoding, "_FIRST_ROOM", room)
        decoder = decoding.Decoder(task.pipeline, Mode.of(run.layout, run.precision), settings)
        decoded = decoder(tiny.devices.replicate([parameters]), task.split("val"), 0)
        found.append([x.tokens[x.mask].tolist() for x in decoded])
    assert found[0] == found[1]
    assert min(map(len, found[0])) <= 18 < max(map(len, found[0]))
