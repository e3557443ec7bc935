import csv
import json
import shutil

import numpy as np
import pytest

import nwsil
from nwsil.__main__ import main
from nwsil.data.io.files import read_json_lines
from nwsil.data.pretrained.encoder import TextEncoder
from nwsil.evaluation.judges import objects, slots
from nwsil.evaluation.judges.language_model import LanguageModel
from tests.pretrained import ours

KILN = "name[The Kiln], food[French], priceRange[cheap], familyFriendly[no]"
ELM = "name[Elm Yard], area[riverside]"
SOUND = "The Kiln has low-priced French food, and is not family friendly."
TEXTS = ["A goat stands on a hill.", "hill a on stands goat a", "", "word " * 40, "It is </s> here"]


@pytest.mark.parametrize(
    ("text", "errors"),
    [
        (SOUND, (0, 0, 0)),
        ("The Kiln is cheap and for adults.", (1, 0, 0)),
        (SOUND.replace("not ", ""), (1, 0, 1)),
        (SOUND + " It serves French food near Elm Yard, by the river.", (0, 1, 2)),
    ],
)
def test_facts_are_counted_as_dropped_repeated_or_invented(text, errors):
    assert slots.slot_errors(KILN, text, slots.PlaceNames(["The Kiln", "Elm Yard"])) == errors


def test_slot_errors_are_a_share_of_all_slots_however_a_table_is_paired(tmp_path, capsys):
    with (tmp_path / "r.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["MR", "Ref"], [KILN, "One."], [KILN, "Two."], [ELM, "Three."]])
    with (tmp_path / "o.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["mr", "output"], [ELM, "Elm Yard."], [KILN, SOUND]])
    (tmp_path / "o.txt").write_text(f"{SOUND}\nElm Yard.\n")
    for flags in ([f"{tmp_path}/o.csv"], [f"{tmp_path}/o.txt", "--by-position"]):
        given = [f"--references={tmp_path}/r.csv", "--hypotheses", *flags]
        assert main(["score", *given, "--metrics=slot_errors", "--json"]) == 0
        found = json.loads(capsys.readouterr().out)["metrics"]
        assert found == {"Slot-Errors": pytest.approx(100 / 6)}


def test_chair_counts_captions_and_mentions_and_believes_the_references():
    outputs = {1: "A man and two dogs on a sofa.", 2: "A kitten by a hot dog.", 3: "A field."}
    references = {1: ["A nap on a couch."], 2: ["Lunch."], 3: ["Grass."]}
    inputs = {3: [], 2: [{"label": "cat"}, {"label": "hot dog"}], 1: ["dog"]}
    found = nwsil.score(outputs, references, inputs=inputs, metrics="CHAIR")
    assert found.metrics == pytest.approx({"CHAIR-s": 100 / 3, "CHAIR-i": 100 / 5})
    assert [item["CHAIR-i"] for item in found.items] == pytest.approx([100 / 3, 0, 0])


def test_every_coco_label_is_known_and_people_seldom_name_an_absent_one(real_data):
    records = list(read_json_lines(real_data / "coco" / "val.jsonl.gz"))
    labels = {box["label"] for record in records for box in record["objects"]}
    assert all(objects.named_objects(label) == [label] for label in labels)
    inputs = [record["objects"] for record in records]
    firsts, others = ([x["captions"][part] for x in records] for part in (0, slice(1, None)))
    own, moved = (
        nwsil.score(texts, others, inputs=inputs, metrics="CHAIR-s").metrics["CHAIR-s"]
        for texts in (firsts, firsts[1:] + firsts[:1])
    )
    assert own < 4 and moved > 70


def test_coverage_goes_by_stems_and_averages_an_items_outputs():
    outputs = [["Goats were climbing.", "A goat climbs a hill."]]
    found = nwsil.score(outputs, [["x"]], inputs=["goat climb hill"], metrics="Concept-Coverage")
    assert found.metrics["Concept-Coverage"] == pytest.approx(100 * 5 / 6)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"metrics": "CHAIR"}, "compares each output with its input"),
        ({"metrics": "CHAIR", "inputs": ["cloud"]}, "by COCO's labels"),
        ({"metrics": "Slot-Errors", "inputs": ["name[A], rooms[3]"]}, "slots of E2E alone"),
        ({"inputs": ["a", "b"]}, "one for each of 1 items"),
        ({"metrics": "Perplexity", "language_model": ours.MODELS / "t5"}, "needs a source"),
        ({"metrics": "Sentence-Similarity", "encoder": ours.MODELS / "llama"}, "is no BERT"),
        ({"metrics": "Perplexity", "language_model": "./absent"}, "--language-model names"),
    ],
)
def test_a_judge_says_what_it_lacks(keywords, message):
    with pytest.raises(nwsil.InputError, match=message):
        nwsil.score(["a goat"], [["a goat"]], **keywords)


def test_perplexity_pools_the_tokens_and_a_text_scores_alike_in_any_batch():
    judge = LanguageModel(name := str(ours.MODELS / "llama"))
    together = judge(TEXTS)
    for text, expected in zip(TEXTS, together, strict=True):
        judge._known.clear()
        np.testing.assert_allclose(judge([text])[0], expected, rtol=1e-4)
    found = nwsil.score(TEXTS, [["x"]] * len(TEXTS), metrics="Perplexity", language_model=name)
    nats, tokens = together.sum(0)
    assert found.metrics["Perplexity"] == pytest.approx(np.exp(nats / tokens), rel=1e-4)
    assert found.signature.endswith("lm:llama")


def test_the_pretrained_judges_agree_with_their_own_libraries(monkeypatch):
    import sentence_transformers as peer
    import torch
    import transformers

    monkeypatch.delenv("NWSIL_OFFLINE")
    texts, references = TEXTS[:2], ["A sheep is on a slope.", "Two trains."]
    items = nwsil.score(texts, [references] * 2, metrics="Sentence-Similarity,Perplexity").items
    encoder = peer.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    cosines = encoder.similarity(encoder.encode(texts), encoder.encode(references)).mean(1)
    assert [x["Sentence-Similarity"] for x in items] == pytest.approx(
        100 * cosines.numpy(), abs=0.01
    )
    name = "HuggingFaceTB/SmolLM2-135M"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    for text, item in zip(texts, items, strict=True):
        ids = torch.tensor([tokenizer("\n").input_ids + tokenizer(text + "\n").input_ids])
        assert item["Perplexity"] == pytest.approx(model(ids, labels=ids).loss.exp().item(), 1e-3)


def test_sentence_similarity_reads_as_far_as_its_model_and_says_what_it_cut(monkeypatch):
    import sentence_transformers as peer

    monkeypatch.delenv("NWSIL_OFFLINE")
    start = "The meeting went on for a long time. " * 16
    pair = start + "Then a goat ate the minutes. " * 30, start + "Taxes will rise in May. " * 30
    found = nwsil.score(*pair, metrics="Sentence-Similarity")
    x, y = peer.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(list(pair))
    assert found.metrics["Sentence-Similarity"] == pytest.approx(100 * x @ y, abs=0.01)
    assert x @ y < 0.95 and "first 256 tokens of 2 text(s)" in found.notes[-1]


@pytest.mark.parametrize(
    "mode", ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
)
def test_sentence_similarity_pools_as_its_model_says(mode, tmp_path):
    import sentence_transformers as peer

    folder = shutil.copytree(ours.MODELS / "bert", tmp_path / "bert")
    config = json.loads((folder / "config.json").read_text())
    kinds = {"Transformer": "", "Pooling": "1_Pooling"}
    modules = [
        {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for n, (kind, path) in enumerate(kinds.items())
    ]
    flags = {"cls": "cls_token", "max": "max_tokens", "mean": "mean_tokens"}
    flags["weightedmean"] = "weightedmean_tokens"
    pooling = {"word_embedding_dimension": config["hidden_size"], "pooling_mode_mean_tokens": False}
    pooling[f"pooling_mode_{flags.get(mode, mode)}"] = True
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 12}')
    tokenizer = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "[PAD]"}
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    model = peer.SentenceTransformer(str(folder))
    expected = np.concatenate([model.encode([text]) for text in TEXTS[:2]])
    np.testing.assert_allclose(TextEncoder(str(folder))(TEXTS[:2]), expected, atol=1e-4)


def test_perplexity_reads_a_text_past_its_context_in_parts(tmp_path):
    folder = shutil.copytree(ours.MODELS / "llama", tmp_path / "llama")
    config = json.loads((folder / "config.json").read_text()) | {"max_position_embeddings": 32}
    (folder / "config.json").write_text(json.dumps(config))
    text = ["A goat climbs a hill, and then another. " * 12]
    [[nats, tokens]], [whole] = (
        LanguageModel(str(x))(text) for x in (folder, ours.MODELS / "llama")
    )
    assert tokens == whole[1] > 96 and nats != whole[0] and nats == pytest.approx(whole[0], rel=0.2)


def test_slot_errors_find_the_longest_of_many_names():
    names = slots.PlaceNames([f"The Kiln {n}" for n in range(2000)] + ["The Kiln", "Kiln 7 Yard"])
    assert slots.slot_errors("name[The Kiln 12]", "Kiln 12 is no Kiln 7 Yard.", names) == (0, 0, 1)
    assert slots.slot_errors("name[The Kiln 12]", "The Kiln 123.", names) == (1, 0, 1)
