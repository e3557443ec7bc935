import hashlib
import http.server
import json
import logging
import shutil
import socket
import threading

import jax
import numpy as np
import pytest
import sentencepiece
from jinja2.sandbox import SandboxedEnvironment
from safetensors.numpy import load_file, save_file

from nwsil.__main__ import main
from nwsil.config import load_config
from nwsil.data.pairs.demo_facts import demo_facts
from nwsil.data.pretrained.files import ModelFiles
from nwsil.data.pretrained.origin import Origin
from nwsil.data.pretrained.tokenizer import read_tokenizer
from nwsil.errors import InputError
from nwsil.training.pretrained import PretrainedSettings, find_origin, with_weights
from tests.pretrained import ours

TEXT = "The Kiln has 12 rooms."


def origin(name, prompt=""):
    return with_weights(find_origin(PretrainedSettings(str(ours.MODELS / name), prompt)))


@pytest.mark.parametrize(
    ("name", "template", "prompt"),
    [
        ("t5", "", f"{TEXT}</s>"),
        ("t5", "Say: {source} now", f"Say: {TEXT} now</s>"),
        ("t5", "chat", f"User:\n{TEXT}\n\nAssistant:\n</s>"),
        ("t5", "{source}</s>", f"{TEXT}</s>"),
        ("llama", "", f"<|user|>{TEXT}<|end|>\n<|bot|>"),
        ("llama", "{source}\\n", f"<s>{TEXT}\n"),
        ("llama", "<s>[INST] {source} [/INST] ", f"<s>[INST] {TEXT} [/INST]"),
        ("llama", '{{ 1 }} "{source}" \u732b\\n{% x:', f'<s>{{{{ 1 }}}} "{TEXT}" \u732b\n{{% x:'),
        ("llama", "chat", f"<|user|>{TEXT}<|end|>\n<|bot|>"),
    ],
)
def test_the_prompt_is_what_its_chat_template_writes(name, template, prompt, tmp_path):
    (first := origin(name, template)).save(tmp_path)
    first.target.vocabulary.save(tmp_path / "vocabulary.json")
    source = (restored := Origin.load(tmp_path)).source
    assert (restored.digest, source.vocabulary) == (first.digest, first.source.vocabulary)
    written = SandboxedEnvironment().from_string(source.frame.prompt.template)
    messages = [{"role": "user", "content": TEXT}]
    assert written.render(messages=messages, add_generation_prompt=True) == prompt
    assert source.encode(TEXT) == source.library.encode(prompt, add_special_tokens=False).ids
    assert source.decode(source.encode(TEXT)) == TEXT


@pytest.mark.parametrize(("name", "template"), [("t5", "Say: {source} now"), ("llama", "chat")])
def test_only_the_source_is_cut(name, template):
    source = origin(name, template).source
    (long, short), cut = source.sources([TEXT * 9, "Holt"], 30)
    assert (cut, short) == ([True, False], source.encode("Holt"))
    assert len(long) in (29, 30)  # A text that is cut at a space loses that too.
    assert long[-3:] == short[-3:] and (TEXT * 9).startswith(source.decode(long))
    with pytest.raises(InputError, match="The prompt alone fills the 4 tokens"):
        source.sources([TEXT], 4)


def test_text_that_spells_a_special_token_stays_text():
    for name in ("t5", "llama"):
        found = origin(name, "{source}")
        special, text = found.target.vocabulary.special, "a </s> b <|end|> <pad>"
        assert not set(found.target.encode(text)) & {*special.eos, special.pad}
        assert not set(found.source.encode(text)[:-1]) & {*special.eos}
    assert found.target.decode(found.target.encode(text := "Caf\u00e9 \u732b, 1,200!")) == text


def test_a_sentencepiece_model_alone_gives_its_own_ids(tmp_path):
    texts = [text for x in list(demo_facts().examples("val"))[:40] for text in x.references]
    ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_prefix=tmp_path / "spiece",
        vocab_size=120,
        minloglevel=2,
        **ids,
    )
    theirs = sentencepiece.SentencePieceProcessor(str(tmp_path / "spiece.model"))
    converted = read_tokenizer(ModelFiles(str(tmp_path)))
    for text in [*texts, "\ufb01ne  \uff28olt \u732b"]:
        assert converted.encode(text).ids == theirs.encode(text, add_eos=True)


def test_token_vectors_are_the_centred_embeddings():
    tuning, network = ours.load(ours.MODELS / "qwen2")
    special, vectors = list(network.special.ids), tuning.token_vectors()
    table = np.delete(network.parameters["model.embed_tokens.weight"], special, 0)
    table -= table.mean(0)
    unit = table / np.linalg.norm(table, axis=1, keepdims=True)
    np.testing.assert_allclose(np.delete(vectors, special, 0), unit, atol=1e-5)
    assert not vectors[special].any() and 319 in special  # A row that no token has.


def refusal(tmp_path, capsys, caplog, *flags):
    flags = [f"--config.{flag}" for flag in ("data.dir=demo", *flags)]
    with jax.log_compiles():
        status = main(["train", "--config=text_wsil:quick", f"--workdir={tmp_path}/run", *flags])
    errors = capsys.readouterr().err
    assert status == 2 and errors.count("error: ") == 1 and "Traceback" not in errors
    assert "Compiling" not in caplog.text + errors and not (tmp_path / "run").exists()
    return errors.splitlines()[-1]


def configured(**fields):
    def edit(folder):
        config = json.loads((path := folder / "config.json").read_text()) | fields
        path.write_text(json.dumps({x: config[x] for x in config if config[x] is not None}))

    return edit


def more_tokens(folder):
    tokenizer = read_tokenizer(ModelFiles(str(folder)))
    tokenizer.add_tokens([f"new{number}" for number in range(20)])
    tokenizer.save(str(folder / "tokenizer.json"))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (configured(model_type="mamba"), "has the model_type 'mamba'"),
        (configured(architectures=["Qwen2ForSequenceClassification"]), "sets architectures"),
        (configured(layer_types=["linear_attention"]), "sets layer_types to 'linear_attention'"),
        (configured(rope_parameters={"rope_type": "yarn"}), "sets rope_type to 'yarn'"),
        (configured(rope_parameters=None, rope_scaling={"type": "dynamic"}), "'dynamic'"),
        (configured(auto_map={"AutoModel": "mine.Model"}), "sets auto_map"),
        (configured(quantization_config={"bits": 4}), "sets quantization_config"),
        (configured(hidden_size=None), "has no hidden_size"),
        (configured(hidden_size="16"), "a value of the wrong kind"),
        (configured(intermediate_size=25), "is (24, 16), but its config.json asks for (25, 16)"),
        (configured(tie_word_embeddings=False), "lm_head.weight"),
        (more_tokens, "but the model has embeddings for 320"),
        (lambda x: (x / "model.safetensors").rename(x / "pytorch_model.bin"), "pickled weights"),
        (lambda x: (x / "model.safetensors").write_text("version git-lfs"), "git lfs pull"),
        (lambda x: (x / "tokenizer.json").unlink(), "has no tokenizer.json"),
        (lambda x: (x / "tokenizer.json").write_text("{"), "Cannot read"),
        (lambda x: (x / "config.json").unlink(), "has no config.json"),
        (shutil.rmtree, "which is no local folder"),
    ],
)
def test_a_bad_folder_gets_one_message(edit, message, tmp_path, capsys, caplog):
    edit(folder := shutil.copytree(ours.MODELS / "qwen2", tmp_path / "model"))
    assert message in refusal(tmp_path, capsys, caplog, f"model.pretrained={folder}")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("model.lora_rank=4", "config.model.lora_rank is for a pretrained model"),
        ("model.pretrained=T5 model.prompt=Say:", "a text with {source} in it once"),
        ("model.pretrained=T5 model.base_dtype=bfloat16", "Only frozen weights"),
        ("model.pretrained=T5 model.lora_targets=q", "Set config.model.lora_rank too"),
        (
            "model.pretrained=T5 model.lora_rank=2 model.lora_targets=q_proj",
            "among: q, k, v, o, wi",
        ),
        ("model.pretrained=T5 data.lowercase=true", "reads text as it is"),
        ("model.pretrained=nobody/nothing", "NWSIL_OFFLINE is set"),
    ],
)
def test_bad_settings_get_one_message(flags, message, tmp_path, capsys, caplog):
    flags = [flag.replace("T5", str(ours.MODELS / "t5")) for flag in flags.split()]
    assert message in refusal(tmp_path, capsys, caplog, *flags)


class Hub(http.server.BaseHTTPRequestHandler):
    """It serves the tiny Llama under the owner `tiny`, and refuses other owners by their name."""

    def do_HEAD(self):
        owner, *_, file = self.path[1:].split("/")
        path, code = ours.MODELS / "llama" / file, "EntryNotFound" if owner == "tiny" else owner
        found = owner == "tiny" and path.is_file()
        content = path.read_bytes() if found else b""
        self.send_response(200 if found else {"GatedRepo": 403}.get(code, 404))
        headers = {"Content-Length": len(content), "X-Repo-Commit": "a" * 40}
        for name, value in (
            headers
            | ({"ETag": hashlib.sha1(content).hexdigest()} if found else {"X-Error-Code": code})
        ).items():
            self.send_header(name, str(value))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub_at(tmp_path, monkeypatch):
    def use(port):
        address = f"http://127.0.0.1:{port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        values = {"ENDPOINT": address, "HUGGINGFACE_CO_URL_TEMPLATE": template}
        for name, value in (values | {"HF_HUB_CACHE": str(tmp_path / "hub")}).items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)

    monkeypatch.delenv("NWSIL_OFFLINE")
    # Its handler may hold the captured stream of an earlier test.
    monkeypatch.setattr(logging.getLogger("huggingface_hub"), "handlers", [])
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        use(server.server_port)
        yield use
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("GatedRepo/model", "it is gated"),
        ("RepoNotFound/model", "neither a folder nor a public model"),
        ("RevisionNotFound/model@v2", "has no revision v2"),
        ("my/own/folder", "neither a folder nor a public model"),
    ],
)
def test_a_refusal_of_the_hub_gets_one_message(name, message, hub_at, tmp_path, capsys, caplog):
    assert message in refusal(tmp_path, capsys, caplog, f"model.pretrained={name}")


def test_a_downloaded_model_needs_no_network(hub_at, tmp_path, capsys, caplog, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)  # The Hub's client pauses between its tries.
    first = with_weights(find_origin(PretrainedSettings("tiny/llama")))
    assert (first.files.revision, first.digest) == ("a" * 40, origin("llama").digest)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        hub_at(deaf.getsockname()[1])
        assert with_weights(find_origin(PretrainedSettings("tiny/llama"))).digest == first.digest
        assert "cannot be reached" in refusal(tmp_path, capsys, caplog, "model.pretrained=tiny/t5")


@pytest.mark.parametrize("file", ["generation_config.json", "chat_template.jinja"])
def test_a_file_that_the_cache_lacks_is_never_taken_for_absent(file, hub_at, tmp_path, monkeypatch):
    first = with_weights(find_origin(PretrainedSettings("tiny/llama")))
    first.files.path(file).unlink()
    monkeypatch.setenv("NWSIL_OFFLINE", "1")
    with pytest.raises(InputError, match=f"its {file} is not in the cache"):
        find_origin(PretrainedSettings("tiny/llama"))


def test_a_mirrors_bare_404_is_remembered(hub_at, monkeypatch, tmp_path):
    send = Hub.send_header
    monkeypatch.setattr(Hub, "send_header", lambda *x: None if x[1] == "X-Error-Code" else send(*x))
    monkeypatch.setenv("NWSIL_CACHE", str(tmp_path / "cache"))
    first = with_weights(find_origin(PretrainedSettings("tiny/llama")))
    monkeypatch.setenv("NWSIL_OFFLINE", "1")
    assert with_weights(find_origin(PretrainedSettings("tiny/llama"))).digest == first.digest


@pytest.mark.parametrize(
    ("name", "stored_as"),
    [
        ("t5", "encoder.embed_tokens.weight"),
        ("t5", "decoder.embed_tokens.weight"),
        ("t5", "lm_head.weight"),
        ("qwen2", "lm_head.weight"),
        ("qwen2", "embed_tokens.weight"),
    ],
)
def test_a_shared_embedding_may_have_any_of_its_names(name, stored_as, tmp_path):
    tuning, network = ours.load(ours.MODELS / name)
    folder = shutil.copytree(ours.MODELS / name, tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    tensors[stored_as] = tensors.pop(tuning.model.embedding)
    save_file(tensors, folder / "model.safetensors")
    jax.tree.map(np.testing.assert_array_equal, ours.load(folder)[1].parameters, network.parameters)


@pytest.mark.parametrize(
    ("width", "rank", "rate"), [(16, 0, 2e-4), (1152, 0, 1e-4), (4096, 8, 2.8e-4)]
)
def test_the_default_rate_follows_the_models_width(width, rank, rate, tmp_path):
    configured(hidden_size=width)(shutil.copytree(ours.MODELS / "qwen2", tmp_path / "model"))
    fields = {"model.pretrained": f"{tmp_path}/model", "model.lora_rank": str(rank)}
    assert load_config("text_wsil", fields).mle.learning_rate == rate
    assert load_config("text_wsil", fields | {"mle.learning_rate": "0.5"}).mle.learning_rate == 0.5
