"""The judges by name. Each loads only when it is asked for, as two are pretrained models."""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from nwsil.data.outputs.alignment import Aligned
from nwsil.errors import InputError
from nwsil.evaluation.judges import objects, slots

MODEL_JUDGES = ("Sentence-Similarity", "Perplexity")
INPUT_JUDGES = ("CHAIR-s", "CHAIR-i", "Slot-Errors", "Concept-Coverage")
JUDGES = (*MODEL_JUDGES, *INPUT_JUDGES)


class JudgeModels(NamedTuple):
    """Folders, or names on the Hugging Face Hub."""

    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    language_model: str = "HuggingFaceTB/SmolLM2-135M"

    @classmethod
    def of(cls, encoder: object, language_model: object) -> "JudgeModels":
        """With the default for any that is None."""
        return cls(str(encoder or cls().encoder), str(language_model or cls().language_model))


def judge_statistics(
    names: Collection[str], texts: Aligned, models: JudgeModels
) -> dict[str, np.ndarray]:
    """`Statistics` for those of `names` that are `JUDGES`."""
    statistics = {}
    for name in (x for x in INPUT_JUDGES if x in names):
        judge = _input_judge(name, texts)
        items = zip(texts.inputs, texts.references, texts.outputs, strict=True)
        statistics[name] = np.array(
            [np.mean([judge(source, truths, x) for x in own], 0) for source, truths, own in items]
        )
    if "Sentence-Similarity" in names:
        statistics["Sentence-Similarity"] = _similarity(texts, models.encoder)
    if "Perplexity" in names:
        from nwsil.evaluation.judges.language_model import language_model

        each = language_model(models.language_model)(list(itertools.chain(*texts.outputs)))
        statistics["Perplexity"] = each.reshape(len(texts.ids), -1, 2).sum(1)
    return statistics


def judge_notes(names: Collection[str], texts: Aligned, models: JudgeModels) -> list[str]:
    if "Sentence-Similarity" not in names:
        return []
    from nwsil.data.pretrained.encoder import text_encoder

    encoder = text_encoder(models.encoder, "--encoder")
    too_long = encoder.count_too_long(set(itertools.chain(*texts.outputs, *texts.references)))
    note = (
        f"Sentence-Similarity saw only the first {encoder.longest} tokens of {too_long:,} text(s), "
        "as its model reads no more. Give --encoder one that does, or go by Wasserstein-F."
    )
    return [note] if too_long else []


def _similarity(texts: Aligned, model: str) -> np.ndarray:
    """The mean cosine between an item's outputs and its references. An empty output has 0."""
    from nwsil.data.pretrained.encoder import text_encoder

    encoder = text_encoder(model, "--encoder")
    if not encoder.reads_context:
        raise InputError(
            f"{model} is no BERT or RoBERTa. Give --encoder one, such as {JudgeModels().encoder}."
        )
    vectors = encoder.unit_vectors(itertools.chain(*texts.outputs, *texts.references))
    means = (
        np.array([np.mean([vectors[text] for text in group], 0) for group in side])
        for side in (texts.outputs, texts.references)
    )
    return 100 * np.einsum("id,id->i", *means, dtype=float)


def _input_judge(name: str, texts: Aligned) -> Callable[[str, Sequence[str], str], Any]:
    """A function of an input, its references and an output. A pair is a count and its total."""
    if not texts.inputs:
        raise InputError(
            f"{name} compares each output with its input. Give the references a field named "
            "input, source, mr, concepts or objects; or in Python, pass `inputs`."
        )
    if name == "Concept-Coverage":
        from nwsil.evaluation.judges.concepts import concept_coverage

        return lambda source, _, text: 100 * concept_coverage(source, text)
    if name == "Slot-Errors":
        if odd := [source for source in texts.inputs if not slots.is_restaurant(source)]:
            raise InputError(
                "Slot-Errors knows the slots of E2E alone, as in name[The Kiln], food[French], "
                f"and an input is {odd[0][:80]!r}. Choose another metric."
            )
        places = slots.PlaceNames(slots.place_names(texts.inputs))
        return lambda source, _, text: (
            sum(slots.slot_errors(source, text, places)),
            len(slots.slots(source)),
        )
    if not any(map(objects.annotated_objects, texts.inputs)):
        raise InputError(
            f"{name} needs each image's objects by COCO's labels, as in 'dog, couch', and no "
            "input names one. Add them to the references, or choose another metric."
        )
    if name == "CHAIR-s":
        return lambda *item: 100.0 * any(objects.absent_objects(*item))
    return lambda *item: (sum(absent := objects.absent_objects(*item)), len(absent))
