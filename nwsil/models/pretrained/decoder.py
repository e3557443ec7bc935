"""The one block of all decoder-only families. converters.py says how each family fills it in."""

from typing import NamedTuple, cast

import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree
from nwsil.models.pretrained.attention import Memory, Pass
from nwsil.models.pretrained.base import Layer, Pretrained, Shape, Stack
from nwsil.models.source import Source
from nwsil.packing import Packing

UNLIMITED = 1 << 30  # The window of a layer that sees every earlier token.


class Names(NamedTuple):
    """Hugging Face's names for a family's parts, by default Llama's. An absent part has none.

    Those from `attention_norm` on lie inside a block, in the order in which it uses them.
    """

    embedding: str = "model.embed_tokens.weight"
    positions: str = ""  # A learnt table, in place of rotary positions.
    blocks: str = "model.layers"
    final_norm: str = "model.norm"
    attention_norm: str = "input_layernorm"
    qkv: tuple[str, ...] = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")  # Or one.
    query_norm: str = ""
    key_norm: str = ""
    attention_output: str = "self_attn.o_proj"
    attention_output_norm: str = ""
    mlp_norm: str = "post_attention_layernorm"
    mlp_inputs: tuple[str, ...] = ("mlp.gate_proj", "mlp.up_proj")  # Or one, without a gate.
    mlp_output: str = "mlp.down_proj"
    mlp_output_norm: str = ""

    @property
    def attention_linears(self) -> tuple[str, ...]:
        return *self.qkv, self.attention_output

    @property
    def mlp_linears(self) -> tuple[str, ...]:
        return *self.mlp_inputs, self.mlp_output


class Encoded(NamedTuple):
    """`[layers, inputs, heads, length, dim]` keys and values of a prompt without its last token.

    That token, `last`, is every sentence's first input, in place of BOS. `prompt` has the others.
    """

    keys: Array
    values: Array
    prompt: Source
    last: Array

    @property
    def mask(self) -> Array:
        return self.prompt.mask


class DecoderOnly(Pretrained, kw_only=True):
    """A stack of pre-norm blocks: causal attention, and then an MLP.

    Attributes:
      names: the parts that it has.
      biased: the parts with a bias. A norm with one is a LayerNorm, and any other an RMSNorm.
      frequencies: each layer's, for rotary positions; or none.
      windows: for each layer, how many tokens one sees, counting itself.
      positions: the rows of a learnt table of positions.
      embedding_scale: multiplies the input embeddings.
      query_scale: multiplies the attention's scores.
      image_token: in a prompt, each of these stands for the next row of its input's `features`.
    """

    has_encoder = False
    attends = True

    names: Names
    biased: tuple[str, ...] = ()
    frequencies: tuple[tuple[float, ...], ...] = ()
    windows: tuple[int, ...]
    positions: int = 0
    embedding_scale: float = 1.0
    query_scale: float
    image_token: int | None = None

    @property
    def reads_images(self) -> bool:
        return self.image_token is not None

    @property
    def embedding(self) -> str:
        return self.names.embedding

    @property
    def decoder(self) -> str:
        return self.names.blocks

    def layout(self) -> dict[str, Shape | Stack]:
        names, width = self.names, self.width
        inner, keys = self.heads * self.head_size, self.key_heads * self.head_size
        qkv_sizes = [inner, keys, keys] if len(names.qkv) == 3 else [inner + 2 * keys]
        parts: dict[str, Shape] = {
            name: (size, width) for name, size in zip(names.qkv, qkv_sizes, strict=True)
        }
        parts |= dict.fromkeys(names.mlp_inputs, (self.hidden_size, width))
        parts[names.attention_output] = width, inner
        parts[names.mlp_output] = width, self.hidden_size
        parts |= dict.fromkeys([names.attention_norm, names.mlp_norm], (width,))
        parts |= dict.fromkeys([names.attention_output_norm, names.mlp_output_norm], (width,))
        parts |= dict.fromkeys([names.query_norm, names.key_norm], (self.head_size,))
        layout = self._tables() | {names.blocks: Stack(self.layers, self._with_biases(parts))}
        if names.positions:
            layout[names.positions] = self.positions, width
        return layout | self._with_biases({names.final_norm: (width,)})

    def encode(self, inputs: Source, seeds: Array | None) -> Encoded:
        tokens, lengths = jnp.asarray(cast(Array, inputs.tokens)), jnp.sum(inputs.mask, 1)
        prompt = Source(jnp.arange(tokens.shape[1]) < lengths[:, None] - 1, tokens, inputs.features)
        _, _, (keys, values) = self._read(prompt, lengths, seeds)
        return Encoded(keys, values, prompt, tokens[jnp.arange(len(tokens)), lengths - 1])

    def force(
        self, encoded: Encoded, tokens: Array, packing: Packing, seeds: Array | None
    ) -> Array:
        """A prompt with one sentence shares nothing, so the two pass through the layers as one.

        The weights are then read half as often, and have one gradient. XLA drops the unused keys.
        """
        if packing.order.size != len(encoded.mask) or (seeds is not None and self.dropout):
            return super().force(encoded, tokens, packing, seeds)
        starts, lengths = encoded.mask.sum(1), packing.lengths
        sentences = packing.unpack(tokens).at[:, 0].set(encoded.last)
        room = sentences.shape[1]
        places = jnp.arange(len(starts))[:, None], starts[:, None] + jnp.arange(room)
        joined = jnp.pad(cast(Array, encoded.prompt.tokens), ((0, 0), (0, room)))
        mask = jnp.arange(joined.shape[1]) < jnp.where(lengths > 0, starts + lengths, 0)[:, None]
        text = Source(mask, joined.at[places].set(sentences), encoded.prompt.features)
        x, whole, _ = self._read(text, starts, None)
        return self._weights().norm(self.names.final_norm, packing.pack(whole.unpack(x)[places]))

    def decode(self, encoded: Encoded, tokens: Array, now: Pass) -> tuple[Array, PyTree]:
        source = now.source(len(encoded.mask))
        x = self._embed(jnp.where(now.time == 0, encoded.last[source], tokens))
        x, new = self._layers(x, now, encoded.mask.sum(1)[source] + now.time, encoded)
        return self._weights().norm(self.names.final_norm, x), new

    def _read(
        self, text: Source, prompt_lengths: Array, seeds: Array | None
    ) -> tuple[Array, Packing, PyTree]:
        """The packed outputs of whole texts, their layout, and each layer's keys and values."""
        x, now = self._source_pass(text, seeds)
        if text.features is not None:
            in_prompt = jnp.arange(text.mask.shape[1]) < prompt_lengths[:, None]
            is_image = (text.tokens == cast(int, self.image_token)) & in_prompt
            place = now.source(len(text.mask)), now.time
            seen = jnp.asarray(text.features)[place[0], (jnp.cumsum(is_image, 1) - 1)[place]]
            x = jnp.where(is_image[place][:, None], seen, x)
        x, memory = self._layers(x, now, now.time, None)
        return x, cast(Packing, now.packing), memory

    def _with_biases(self, parts: dict[str, Shape]) -> dict[str, Shape]:
        shapes = {f"{name}.weight": shape for name, shape in parts.items() if name}
        return shapes | {f"{name}.bias": parts[name][:1] for name in self.biased if name in parts}

    def _layers(
        self, x: Array, now: Pass, positions: Array, encoded: Encoded | None
    ) -> tuple[Array, PyTree]:
        names, size = self.names, self.head_size
        x *= self.embedding_scale
        if names.positions:
            x += self._weights().rows(names.positions, positions)
        # Most layers share their frequencies, and so one table of sines and cosines.
        distinct = list(dict.fromkeys(self.frequencies))
        angles = positions[:, None, None] * jnp.array(distinct).reshape(
            len(distinct), 1, 1, size // 2
        )
        waves = jnp.stack([jnp.cos(angles), jnp.sin(angles)], 1)
        wave_of_layer = jnp.array(list(map(distinct.index, self.frequencies)))
        most_keys = now.length + (encoded.mask.shape[1] if encoded else 0)

        def by_head(x: Array, layer: Layer, norm: str) -> Array:
            heads = x.reshape(len(x), -1, size)
            heads = layer.weights.norm(norm, heads) if norm else heads
            if distinct:
                cos, sin = waves[wave_of_layer[layer.number] if len(distinct) > 1 else 0]
                a, b = jnp.split(heads, 2, -1)
                heads = jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)
            return now.by_head(heads.reshape(x.shape).astype(x.dtype), size)

        def block(x: Array, layer: Layer) -> tuple[Array, PyTree]:
            projected = layer.weights.normed_linears(names.attention_norm, names.qkv, x, now.live)
            queries, keys, values = (
                projected if len(projected) == 3 else jnp.split(projected[0], 3, 1)
            )
            queries = by_head(queries, layer, names.query_norm) * self.query_scale
            keys = by_head(keys, layer, names.key_norm)
            own = now.memory(layer.past, keys, now.by_head(values, size))
            prompt = encoded and Memory(layer.prompt[0], layer.prompt[1], encoded.mask)
            window = (
                jnp.array(self.windows)[layer.number] if min(self.windows) < most_keys else None
            )
            read = now.attend(queries, own, prompt, window=window)
            x = self._add(
                x, layer, names.attention_output, [read], now, norm=names.attention_output_norm
            )
            mlp = names.mlp_norm, *names.mlp_linears
            return self._add_mlp(x, layer, mlp, now, names.mlp_output_norm), own[:2]

        return self._scan(block, self.decoder, self.layers, x, now, encoded and encoded[:2])
