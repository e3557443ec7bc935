"""A model of SmolLM2-135M's shapes, with random weights, for benchmarks that download nothing."""

import json
from pathlib import Path

from nwsil.data.pairs.demo_facts import demo_facts

_END = "<|endoftext|>"
_SHAPES = {
    "vocab_size": 49_152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}


def write(folder: Path) -> None:
    """Its tokenizer knows the demo set's words, and made-up ones for the other ids."""
    import tokenizers
    import transformers

    learnt = tokenizers.ByteLevelBPETokenizer()
    texts = (text for x in demo_facts().examples("train") for text in (x.source, *x.references))
    learnt.train_from_iterator(texts, special_tokens=[_END], show_progress=False)
    content = json.loads(learnt.to_str())
    known = content["model"]["vocab"]
    known |= {f"\u0120w{number}": number for number in range(len(known), _SHAPES["vocab_size"])}
    whole = tokenizers.Tokenizer.from_str(json.dumps(content))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=whole, eos_token=_END)
    tokenizer.save_pretrained(folder)
    transformers.set_seed(0)
    config = transformers.LlamaConfig(**_SHAPES, bos_token_id=0, eos_token_id=0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
