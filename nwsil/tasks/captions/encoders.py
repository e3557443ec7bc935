"""Frozen encoders of images: in batches on this host's devices, and once for each image."""

import contextlib
import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from tqdm import tqdm

from nwsil import devices
from nwsil.arrays import PyTree
from nwsil.data.images import extraction
from nwsil.data.images.feature_cache import FeatureCache
from nwsil.data.images.input_format import Extractor
from nwsil.data.images.pixels import Preprocessing, image_settings
from nwsil.data.io.files import cache_dir, digest_of
from nwsil.data.pretrained.files import ModelFiles
from nwsil.errors import InputError
from nwsil.models.pretrained import parameters, vision
from nwsil.progress import ProgressBar

SIGLIP = "google/siglip-base-patch16-224"
COLOURS = "colours"  # The demo set's encoder, which needs no download.
_COLOUR_LEVELS, _COLOUR_SIZE = 6, 56
_CPU_BATCH, _ACCELERATOR_BATCH = 4, 64  # For each device.
_READERS = 4  # Threads. Each may hold a whole photograph.


class Encoded(NamedTuple):
    """`table[places[path]]` is an image's features, and `keys[path]` the digest of its file.

    `damaged` has the message for each image that could not be read.
    """

    table: np.ndarray
    places: dict[Path, int]
    keys: dict[Path, bytes]
    damaged: dict[Path, str]


class Encoder:
    """Gives an image `1 + grid * grid` regions: a summary of it all, and its cells row by row."""

    name: str  # With its revision, if it has one.
    checksum: str
    preprocessing: Preprocessing
    width: int

    def __init__(self, grid: int) -> None:
        self.grid = grid

    @property
    def extractor(self) -> Extractor:
        return Extractor(self.name, self.grid, self.checksum)

    def features(self, paths: Sequence[Path]) -> Iterator[np.ndarray]:
        """Of each image in turn. One that cannot be read is an error."""

        def refuse(_: Path, error: InputError) -> None:
            raise error

        return (one for _, features in self._batches(paths, refuse) for one in features)

    def cached(self, paths: Sequence[Path]) -> Encoded:
        """Encodes only those images that the cache lacks."""
        identity = digest_of([self.checksum, self.preprocessing, self.grid])[:16]
        cache = FeatureCache(cache_dir() / "images-v1" / identity, (1 + self.grid**2, self.width))
        keys, damaged = {}, {}
        for path in paths:
            try:
                keys[path] = hashlib.sha256(path.read_bytes()).digest()
            except OSError as error:
                damaged[path] = f"Cannot read the image {path} ({error.strerror})."

        def lacking() -> list[Path]:
            known = cache.places()
            return list({key: path for path, key in keys.items() if key not in known}.values())

        failures: dict[bytes, str] = {}
        if lacking():
            with cache.writing():
                batches = self._batches(lacking(), lambda x, e: failures.update({keys[x]: str(e)}))
                for read, features in batches:
                    cache.add([keys[path] for path in read], features)
        known = cache.places()
        places = {path: known[key] for path, key in keys.items() if key in known}
        damaged |= {path: failures[key] for path, key in keys.items() if key in failures}
        return Encoded(cache.table(), places, keys, damaged)

    def _weights(self) -> PyTree:
        raise NotImplementedError

    def _encode(self, weights: PyTree, levels: Array) -> tuple[Array, Array]:
        """`[images, dim]` summaries, and `[images, rows, columns, dim]` of their parts."""
        raise NotImplementedError

    @cached_property
    def _compiled(self) -> Callable[[np.ndarray], Array]:
        def regions(weights: PyTree, levels: Array) -> Array:
            with jax.default_matmul_precision("highest"):
                summary, parts = self._encode(weights, levels)
                return jnp.concatenate([summary[:, None], vision.cells(parts, self.grid)], 1)

        return devices.on_this_host(regions, self._weights())

    def _batches(
        self, paths: Sequence[Path], on_damage: Callable[[Path, InputError], None]
    ) -> Iterator[tuple[list[Path], np.ndarray]]:
        """Threads read the next batch while the devices encode one."""
        count = jax.local_device_count()
        most = _CPU_BATCH if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH
        size = count * max(min(most, -(-len(paths) // count)), 1)
        bar = ProgressBar("Encoding", len(paths), "image", shown=True)
        with ThreadPoolExecutor(_READERS) as threads, contextlib.closing(bar):
            readings = (
                [(x, threads.submit(self.preprocessing.levels, x)) for x in paths[n : n + size]]
                for n in range(0, len(paths) + size, size)
            )
            for batch, _ in itertools.pairwise(readings):
                read: list[Path] = []
                levels = np.zeros((size, *self.preprocessing.size, 3), np.uint8)
                for path, reading in batch:
                    try:
                        levels[len(read)] = reading.result()
                        read.append(path)
                    except InputError as error:
                        on_damage(path, error)
                if read:
                    yield read, np.asarray(self._compiled(levels))[: len(read)]
                bar.advance(len(batch))


class PretrainedEncoder(Encoder):
    """It reads its weights only if there is an image to encode. No `grid` means the model's own."""

    def __init__(self, files: ModelFiles, grid: int = 0) -> None:
        files.needed("config.json")
        self._files = files
        self._model = vision.vision_model(files.settings("config.json"), files.name)
        super().__init__(grid or self._model.output_side)
        self.name = "@".join(filter(None, [files.name, files.revision]))
        self.width = self._model.connector_width or self._model.width
        self.preprocessing = Preprocessing.of(image_settings(files), files.name)

    @property
    def checksum(self) -> str:  # type: ignore[override]
        """It downloads the weights, so faults of the data are found before it is asked for."""
        return self._files.checksum

    def _weights(self) -> PyTree:
        files, shapes = self._files, parameters.tensor_shapes(self._model)
        # The encoder may have been saved alone, or within a larger model.
        starts = ("vision_model.", "dinov2.", "model.")
        start = next((x for x in starts if x + self._model.names.positions in files.tensors), "")
        files.check({start + name: shape for name, shape in shapes.items()})
        return parameters.read_weights(self._model, lambda x: files.read(start + x), np.float32)

    def _encode(self, weights: PyTree, levels: Array) -> tuple[Array, Array]:
        how = self.preprocessing
        pixels = (levels * how.scale - jnp.array(how.mean)) / jnp.array(how.deviation)
        return self._model.apply({"base": weights}, pixels)  # type: ignore[return-value]


class ColourEncoder(Encoder):
    """Counts colours, which is all that it takes to read the demo set's pictures."""

    name = checksum = COLOURS
    preprocessing = Preprocessing((_COLOUR_SIZE, _COLOUR_SIZE), resample=0)
    width = _COLOUR_LEVELS**3

    def _weights(self) -> None:
        return None

    def _encode(self, weights: None, levels: Array) -> tuple[Array, Array]:
        bins = (levels.astype(int) * _COLOUR_LEVELS // 256) @ _COLOUR_LEVELS ** jnp.arange(3)
        colours = jax.nn.one_hot(bins, self.width)
        return colours.mean((1, 2)) ** 0.25, colours


def find_encoder(name: str, grid: int) -> Encoder:
    if name == COLOURS:
        return ColourEncoder(grid)
    return PretrainedEncoder(ModelFiles.find(name, "config.data.encoder"), grid)


def stored_encoder(extractor: Extractor) -> Encoder:
    """The very one that a run was trained with."""
    encoder = find_encoder(extractor.model, extractor.grid)
    if encoder.checksum != extractor.checksum:
        raise InputError(
            f"The weights of {extractor.model} have changed since this run was trained on their "
            "features. Restore them."
        )
    return encoder


def feature_maker(extractor: Extractor) -> Callable[[Sequence[Path]], Iterator[np.ndarray]]:
    """What gives each image's `[regions, dim]`, as a run or a folder of features has them."""
    if extractor.has_summary:
        return stored_encoder(extractor).features
    files = ModelFiles.find(extractor.model, "--model")
    if files.settings("config.json").get("model_type") not in vision.FAMILIES:
        by_pytorch = extraction.feature_maker(extractor)
        return lambda paths: map(by_pytorch, tqdm(paths, unit="image", disable=None, delay=2))
    encoder = PretrainedEncoder(files, extractor.grid)
    return lambda paths: (regions[1:] for regions in encoder.features(paths))
