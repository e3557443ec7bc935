"""What transformers computes. `python -m tests.pretrained.peer` makes the tiny models anew."""

import shutil
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers

from tests.pretrained.ours import MODELS, PROMPTS, STEPS

_TEXT = [
    "The Kiln is a small hotel in Holt, near the river, and has 12 rooms.",
    "name: Elm Yard | town: Ashby | rooms: 3406 | price: £5789",
    "A quick brown fox jumps over the lazy dog; Who's THERE? [yes] (no) - BCDFGIJLMNOPQSUVXZ",
]
_CHAT = (
    "{% for m in messages %}<|user|>{{ m['content'] }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|bot|>{% endif %}"
)
_T5 = {"d_model": 16, "d_kv": 6, "d_ff": 24, "num_heads": 2, "num_layers": 2, "vocab_size": 128}
_T5 |= {"decoder_start_token_id": 0, "relative_attention_num_buckets": 8}
_T5 |= {"relative_attention_max_distance": 16}
_LLAMA = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "vocab_size": 320}
_LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2, "eos_token_id": [1, 2]}
_LLAMA |= {"bos_token_id": 0}
_LLAMA3 = {"rope_type": "llama3", "rope_theta": 50.0, "factor": 8.0, "low_freq_factor": 1.0}
_LLAMA3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 32}
_CONFIGS = {
    "t5": _T5,
    "mt5": _T5 | {"num_decoder_layers": 3},
    "llama": _LLAMA | {"head_dim": 8, "rope_parameters": _LLAMA3, "attention_bias": True},
    "qwen2": _LLAMA | {"tie_word_embeddings": True},
    "qwen3": _LLAMA | {"head_dim": 6},
}


def load(name):
    config = transformers.AutoConfig.from_pretrained(name)
    kind = "Seq2SeqLM" if config.is_encoder_decoder else "CausalLM"
    return getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name, dtype=torch.float32)


def written(model, ids, **decode):
    """The ids that follow one prompt's."""
    found = model.generate(torch.tensor([ids]), **decode)[0].tolist()
    return found[1 if model.config.is_encoder_decoder else len(ids) :]


def greedy(model, ids):
    """`STEPS` tokens, past any EOS, and the logits that chose them. It uses no cache."""
    encodes, tokens = model.config.is_encoder_decoder, []
    for _ in range(STEPS):
        inputs = {"input_ids": ids, "decoder_input_ids": [0, *tokens]} if encodes else {}
        inputs = inputs or {"input_ids": ids + tokens}
        with torch.no_grad():
            logits = model(**{x: torch.tensor([one]) for x, one in inputs.items()}).logits[0]
        tokens.append(int(logits[-1].argmax()))
    return np.array(tokens), logits[-STEPS:].numpy()


def _tokenizer(encodes):
    if encodes:
        made = tokenizers.SentencePieceUnigramTokenizer()
        special = ["<pad>", "</s>", "<unk>"]
        made.train_from_iterator(_TEXT, 120, special_tokens=special, unk_token="<unk>")
        frame = "$A </s>", None, [("</s>", 1)]
    else:
        made = tokenizers.ByteLevelBPETokenizer()
        special = ["<s>", "</s>", "<|end|>", "<|user|>", "<|bot|>"]
        made.train_from_iterator(_TEXT, 312, 1, special_tokens=special)
        frame = "<s> $A", None, [("<s>", 0)]
    made.post_processor = tokenizers.processors.TemplateProcessing(*frame)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=made._tokenizer, eos_token="</s>", chat_template=None if encodes else _CHAT
    )


def _encoder():
    """For word vectors."""
    sizes = {"hidden_size": 8, "intermediate_size": 12, "max_position_embeddings": 16}
    config = transformers.BertConfig(
        vocab_size=128, num_hidden_layers=2, num_attention_heads=2, **sizes
    )
    model, made = transformers.BertModel(config).eval(), tokenizers.BertWordPieceTokenizer()
    for key, weight in model.named_parameters():
        weight.data.normal_("Norm.weight" in key, 0.4)
    made.train_from_iterator(_TEXT, 120, 1)
    made.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    model.save_pretrained(folder := MODELS / "bert")
    made.save(str(folder / "tokenizer.json"))
    words = ["hotel", "rivers", "a", "dog"]
    with torch.no_grad():
        means = [model(torch.tensor([made.encode(x).ids]))[0][0].mean(0).numpy() for x in words]
    np.savez(folder / "expected.npz", words=words, means=means)


def main():
    torch.manual_seed(0)
    for name, fields in _CONFIGS.items():
        config = transformers.AutoConfig.for_model(name, **fields)
        kind = "Seq2SeqLM" if config.is_encoder_decoder else "CausalLM"
        model = getattr(transformers, f"AutoModelFor{kind}").from_config(config).eval()
        if name == "mt5":  # As the real ones, it has an output layer of its own.
            model.lm_head.weight = torch.nn.Parameter(model.shared.weight.clone())
        for key, weight in model.named_parameters():
            weight.data.normal_("norm" in key, 0.4)
        shutil.rmtree(folder := MODELS / name, ignore_errors=True)
        model = model.to(torch.bfloat16) if name == "qwen3" else model
        model.save_pretrained(folder, max_shard_size="24KB" if name == "llama" else "1MB")
        (tokenizer := _tokenizer(config.is_encoder_decoder)).save_pretrained(folder)
        end = "" if config.is_encoder_decoder else "\n"
        found = [greedy(load(folder), tokenizer(text + end).input_ids) for text in PROMPTS]
        tokens, logits = map(np.stack, zip(*found, strict=True))
        np.savez(Path(folder, "expected.npz"), tokens=tokens, logits=logits[..., ::8])


if __name__ == "__main__":
    main()
    _encoder()
