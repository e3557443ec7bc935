import csv
import json
import random
import re
from functools import partial

import jax
import numpy as np
import pytest
import sacrebleu

import nwsil
from nwsil.__main__ import main
from nwsil.algorithms.method import Context
from nwsil.algorithms.reward_tables import RewardSettings
from nwsil.algorithms.settings import TransportSettings
from nwsil.arrays import Sequences
from nwsil.config import check_config, load_config
from nwsil.data.batches import Ragged
from nwsil.data.pairs.demo_facts import demo_facts
from nwsil.errors import InputError
from nwsil.evaluation.scoring import Scoring
from nwsil.models.source import Source
from tests.training import tiny

OUTPUTS = [
    "Elm Yard is an inn in Holt. It welcomes pets.",
    "The couch of Zanzibar's Qwyx-Lodge cannot hold 1,200 guests!",
    "Zanzibar, zanzibar and a sofa (\u00e9\u732b).",
    "hotel",
]


def write_rows(path, examples):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [("Input", "Output"), *((x, y) for x, ys in examples for y in ys)]
        )


def load(objective="mle", **fields):
    experiment = check_config(tiny.config("text_to_text", {"p": objective}, **fields))
    task = experiment.load_task()
    run, phases = task.sized(*experiment)
    return task, run, phases["p"]


@pytest.fixture(scope="module")
def demo():
    return load("scst")


def padded(tokenizer, groups):
    count, ended = max(map(len, groups)), tokenizer.vocabulary.ended
    rows = [[ended(tokenizer.encode(x)) for x in texts] + [[]] * count for texts in groups]
    ids = Ragged.of([one for row in rows for one in row[:count]])
    return Sequences(*ids.padded(np.arange(len(ids.lengths)).reshape(-1, count), 60))


def trained_on(demo, examples, outputs, masses="idf", **weights):
    """The rewards of the compiled step, with the scorer's settings of the solver."""
    task, run, _ = demo
    transport = TransportSettings(masses=masses, beta=0.5, iterations=150)
    context = Context(task.pipeline.vocabulary, task.pipeline.text, task, run.max_length, transport)
    weights = RewardSettings(**{"cider": 0.0} | weights)
    samples = padded(task._data.target, [outputs] * len(examples))
    references = padded(task._data.target, [x.references for x in examples])
    tokens, mask = padded(task._data.source, [[x.source] for x in examples])
    return tiny.rewards_of(weights, context, samples, references, Source(mask[:, 0], tokens[:, 0]))


@pytest.mark.parametrize(
    ("metric", "reward", "masses"),
    [
        ("CIDEr", "cider", "idf"),
        ("Wasserstein", "wasserstein", "uniform"),
        ("Wasserstein-IDF", "wasserstein", "idf"),
    ],
)
def test_a_run_trains_on_what_the_scorer_gives_the_text(demo, metric, reward, masses, tmp_path):
    training = list(demo_facts().examples("train"))
    examples = [*training[:3], training[3]._replace(references=["A sofa in Zanzibar.", "Couches."])]
    end = " EOS" * (metric == "CIDEr")  # The reward counts the end as a word.

    def ended(texts):
        return [" ".join(nwsil.tokenize(text)) + end for text in texts]

    scoring = Scoring([metric], None, None, tokenize=False)
    scoring.idf_table([ended(x.references) for x in training]).save(table := tmp_path / "idf.json")
    found = nwsil.score(
        ended(OUTPUTS) * len(examples),
        [ended(x.references) for x in examples for _ in OUTPUTS],
        metrics=metric,
        idf=table,
        tokenize=False,
    )
    expected = np.array([item[metric] for item in found.items]).reshape(len(examples), -1) / 100
    assert expected.std() > 0.02
    rewards = trained_on(demo, examples, OUTPUTS, masses, **{reward: 1.0})
    np.testing.assert_allclose(rewards, expected, atol=2e-4)


def test_coverage_pays_for_each_fact_and_ignores_markup_and_additions(demo):
    example = next(demo_facts().examples("train"))._replace(
        source="name[Quorv Lodge], kind[hostel], town[Holt]"
    )
    whole = "Quorv Lodge is a hostel in Holt."
    less = ["Quorv Lodge is a hostel.", "Lodge is a hostel in Holt.", "name kind town"]
    found = trained_on(demo, [example], [whole, f"{whole} It is cheap.", *less], coverage=1.0)[0]
    assert found[:2] == pytest.approx(1, abs=0.01)
    assert (found[2:4] < 0.85).all() and found[4] < 0.4


def test_coverage_reads_a_field_name_as_its_words(demo):
    example = next(demo_facts().examples("train"))
    fields = "roof garden", "roofGarden", "roof_garden"
    examples = [example._replace(source=f"name[McQuorv], {x}[yes]") for x in fields]
    found = trained_on(demo, examples, ["McQuorv has a roof garden.", "McQuorv."], coverage=1.0)
    np.testing.assert_allclose(found, found[[0, 0, 0]], atol=1e-6)
    assert found[0, 0] > found[0, 1] + 0.3


def test_coverage_is_refused_where_there_is_no_source():
    with pytest.raises(InputError, match="needs a text-to-text run"):
        tiny.phase("captioning", "scst", shapes_only=True, p__reward__coverage=1.0)


def test_an_input_with_46_references_costs_only_its_own_batches(tmp_path):
    examples = {f"in {n}": [f"out {n} {k}" for k in range(46 if n == 7 else 1)] for n in range(40)}
    for split in ("train", "val", "test"):
        write_rows(tmp_path / f"{split}.csv", examples.items())
    task, _, phase = load("wsil-d", data__dir=str(tmp_path))
    stream = task.stream(phase, 0)
    batches = list(map(stream.batch, range(10)))
    assert sorted(x.references.mask.shape[1] for x in batches) == [1] * 9 + [46]
    for batch in batches:
        for row, tokens, mask in zip(batch.ids, *batch.references, strict=True):
            texts = list(map(task.pipeline.text, tokens[mask.any(1)]))
            assert texts == examples[f"in {row}"] == stream.example(row)[1]


@pytest.mark.parametrize("fields", [{}, {"objective": "smoothed", "p__loss": "seq-cider-refs"}])
def test_a_pass_has_every_pair_once_and_hosts_agree_on_swapped_names(fields):
    pairs = sorted((x, y) for x, ys in demo_facts().examples("train") for y in ys)

    def read(swapped):
        task, _, phase = load(data__swap_names=swapped, p__batch_size=len(pairs), **fields)
        make = partial(task.stream(phase, 0).batch, 1)
        batch, share = make(), make(slice(5, 50))
        assert jax.tree.all(jax.tree.map(lambda x, y: (x[5:50] == y).all(), batch, share))
        assert (batch.references.tokens == batch.target.tokens[:, None]).all(-1).any(-1).all()
        sources = (task._data.source.decode(x).replace("[ ", "[") for x in batch.inputs.tokens)
        return list(zip(sources, map(task.pipeline.text, batch.target.tokens), strict=True))

    assert sorted(read(0.0)) == pairs
    swapped = read(0.5)
    assert (
        0.3 < np.mean(np.isin([x for x, _ in swapped], [x for x, _ in pairs], invert=True)) < 0.55
    )
    assert all(source[5 : source.index("]")] in text for source, text in swapped)


@pytest.mark.parametrize(
    ("objective", "fields"),
    [
        ("smoothed", {"p__loss": "tok-seq-cider-refs"}),
        ("mixer", {"p__reward__coverage": 1.0, "model__kind": "bi_lstm"}),
        pytest.param(
            "sil-i",
            {"p__imitation__first_rate": 1.0, "p__reward__bleu": 1.0},
        ),
        (
            "wsil-i",
            {"p__imitation__first_rate": 1.0, "p__reward__cider": 0.0, "p__reward__coverage": 1.0},
        ),
    ],
)
def test_objectives_with_their_own_use_of_references_take_steps(objective, fields):
    phase, parameters = tiny.phase("text_to_text", objective, p__max_inputs=4, **fields)
    _, log = tiny.advance(phase, parameters)
    assert (log["gradient_norm"] > 0).all() and np.isfinite(log["loss"]).all()
    assert log["reward"].min() > 0 and log.get("imitation_weight", np.ones(1)).max() > 0


@pytest.mark.parametrize("config", ["text_wsil", "e2e_wsil", "commongen_wsil"])
def test_shipped_configs_size_themselves_on_the_demo(config):
    experiment = check_config(load_config(config, {}))
    task = experiment.load_task()
    run, phases = task.sized(*experiment)
    assert task.data_name == "demo" and "demo set" in task.notice
    assert run.max_length > task._data.train_target.lengths.max()
    assert phases["mle"].steps > phases["wsil"].steps > 0


def test_a_task_that_cannot_choose_its_steps_refuses_none():
    with pytest.raises(InputError, match=r"config\.mle\.steps must be at least 1"):
        check_config(load_config("charades_wsil", {"mle.steps": "0"}))


def test_from_a_spreadsheet_to_copied_names_and_a_report(tmp_path, capsys):
    rng = random.Random(0)
    people = ["Anna", "Bruno", "Clara", "Dora Finch", "Emil", "Greta Holm", "Ivo", "Jonas"]
    ages = {f"who: {x} | age: {n}": (x, n) for x in people for n in rng.sample(range(99), 40)}
    sayings = "{} is {} years old.", "{} is {} years of age."
    examples = {source: [x.format(*facts) for x in sayings] for source, facts in ages.items()}
    write_rows(sheet := tmp_path / "ages.csv", examples.items())
    fields = {"data.dir": sheet, "data.swap_names": 0.7, "mle.steps": 700, "mle.batch_size": 16}
    fields |= {"model.embedding_size": 48, "model.hidden_size": 48, "model.attention_size": 24}
    fields |= {"model.dropout": 0, "mle.learning_rate": 0.01, "wsil.steps": 4, "wsil.batch_size": 4}
    command = ["train", "--config=text_wsil", f"--workdir={(run := tmp_path / 'run')}"]
    command += [f"--config.{name}={value}" for name, value in fields.items()]
    assert main(command) == 0
    assert "Chosen from the data: data.max_source_length=" in capsys.readouterr().err

    results = json.loads((run / "results.json").read_text())
    outputs = json.loads((run / "wsil" / "test_outputs.json").read_text("utf-8"))
    texts, references = [x["text"] for x in outputs], [examples[x["input"]] for x in outputs]
    bleu, scores = sacrebleu.BLEU(), results["phases"]["wsil"]["test"]
    assert (
        scores["sacreBLEU"] == bleu.corpus_score(texts, list(zip(*references, strict=True))).score
    )
    assert results["signature"] == str(bleu.get_signature()) and "nrefs:2" in results["signature"]
    again = nwsil.score(texts, references, metrics="CIDEr,ROUGE-L,Wasserstein-IDF").metrics
    assert again == pytest.approx({name: scores[name] for name in again})

    unseen = [("Zorblat", 4096), ("Mirel Vosk", 731), ("Kelduna", 12), ("Tupwin Oda", 5802)]
    write_rows(tmp_path / "new.csv", [(f"who: {x} | age: {n}", "ab") for x, n in unseen])
    assert main(["generate", str(run), str(tmp_path / "new.csv"), "--format=jsonl"]) == 0
    written = list(map(json.loads, capsys.readouterr().out.splitlines()))
    expected = [f"{x} is {n}" for x, n in unseen for _ in "ab"]  # An output for each row.
    assert [x["text"].partition(" years")[0] for x in written] == expected
    assert written[0]["input"] == "who: Zorblat | age: 4096"

    assert main(["compare", str(run), "--examples=1"]) == 0
    assert "who: " in capsys.readouterr().out
    assert main(["report", str(run), "--out", str(page := tmp_path / "page.html")]) == 0
    assert outputs[0]["input"] in page.read_text("utf-8")
    assert main(command) == 0  # The chosen sizes were recorded, and are chosen again.


@pytest.mark.parametrize(("kept", "weight"), [(10, 6.0), (7, 3.0), (3, 0.0)])
def test_coverage_weighs_by_how_much_of_a_source_its_reference_keeps(
    kept, weight, tmp_path, caplog
):
    rng = random.Random(0)
    words = ["".join(rng.choices("bcdfghjklm", k=5)) for _ in range(100)]
    sources = [rng.sample(words, 10) for _ in range(1500)]
    write_rows(tmp_path / "a.csv", [(" ".join(x), [" ".join(x[:kept])]) for x in sources])
    fields = {"data__dir": str(tmp_path / "a.csv"), "p__reward__coverage": -1.0}
    with caplog.at_level("INFO", "nwsil"):
        phase, _ = tiny.phase("text_to_text", "scst", shapes_only=True, **fields)
    assert phase.program.settings.reward.coverage == pytest.approx(weight, abs=0.2)
    logged = re.search(r"A reference keeps (\d+)% of its source's words", caplog.text)
    assert int(logged[1]) == pytest.approx(10 * kept, abs=1)


def test_coverage_has_no_other_negative_weight():
    with pytest.raises(nwsil.InputError, match="or -1 to follow the data"):
        tiny.phase("text_to_text", "scst", shapes_only=True, p__reward__coverage=-0.5)
