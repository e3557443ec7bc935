import collections
import gzip
import itertools
import os
import shutil

import numpy as np
import pytest

from nwsil.data.io.files import cache_dir
from nwsil.data.pairs import load as translation
from nwsil.data.pairs import token_cache
from nwsil.data.pairs.find import find_corpus
from nwsil.data.pairs.load import load_pair_data
from nwsil.data.pairs.settings import TranslationDataSettings
from nwsil.errors import InputError
from nwsil.runs.migration import load_tokenizers
from tests.special import EOS, FIRST_WORD, UNK

GERMAN = ["Der Hund läuft.", "Die Katze schläft.", "Der Hund schläft, oder?"]
ENGLISH = ["The dog runs.", "The cat sleeps.", "The dog sleeps, doesn't it?"]
both_units = pytest.mark.parametrize("units", ["words", "pieces"])


def write(folder, stem, german, english):
    for language, lines in {"de": german, "en": english}.items():
        (folder / f"{stem}.{language}").write_bytes("".join(f"{x}\n" for x in lines).encode())


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "pets").mkdir()
    for stem in ("train", "val", "test"):
        write(folder, stem, GERMAN, ENGLISH)
    return folder


def load(folder, limit=50, stored=None, **settings):
    settings = TranslationDataSettings(dir=str(folder), **settings)
    sides = load_tokenizers(stored) if stored else ()
    return load_pair_data(find_corpus(settings), settings, limit, sides)


def sources(data, split):
    return [example.source for example in data.held_out[split]]


def references(data, split):
    return [text for example in data.held_out[split] for text in example.references]


def rows(ragged):
    return [ragged.values[a:b].tolist() for a, b in itertools.pairwise(ragged.offsets)]


@both_units
def test_a_tiny_corpus_is_read_quietly(folder, units, capfd, monkeypatch):
    monkeypatch.setattr(token_cache, "_CHUNK_PAIRS", 2)
    data = load(folder, units=units)
    assert rows(data.train_source) == [[*data.source.encode(x), EOS] for x in GERMAN]
    assert list(map(data.target.decode, rows(data.train_target))) == ENGLISH
    assert isinstance(data.train_target.values, np.memmap)
    assert (data.name, data.notice) == ("pets", "")
    assert capfd.readouterr() == ("", "")


def test_target_words_outside_the_vocabulary_keep_ids_of_their_own(folder, monkeypatch):
    monkeypatch.setattr(token_cache, "_CHUNK_PAIRS", 1)
    data = load(folder, units="words", min_count=2, target_size=2)
    assert len(data.target.vocabulary) == FIRST_WORD + 2
    assert data.target_words[:6] == data.target.vocabulary.words
    spellings = data.target_spellings()
    assert [spellings[i] for i in rows(data.train_target)[1]] == [
        "The",
        "cat",
        "sleeps",
        ".",
        "<end>",
    ]
    counts = collections.Counter(data.train_target.values.tolist())
    assert data.target_counts.tolist() == [counts[i] for i in range(len(data.target_words))]
    assert counts[UNK] == 0 and UNK in data.train_source.values


def test_rare_characters_of_the_target_keep_ids_of_their_own(folder, tmp_path):
    first = load(folder)
    first.source.save(tmp_path / "run", "source")
    first.target.save(tmp_path / "run", "target")
    write(folder, "train", ["Hund"], ["dog 猫犬 dog"])
    data = load(folder, stored=tmp_path / "run")
    assert (
        "".join(data.target_spellings()[i] for i in data.train_target.values) == "dog猫犬dog<end>"
    )


def test_training_drops_with_a_count_and_evaluation_never(folder, caplog):
    german, english = ["a b c", "", "a b c d", "a", "a", "b"], ["x y", "x", "x", "x y z", " ", "y"]
    for stem in ("train", "test"):
        write(folder, stem, german, english)
    for _ in range(2):  # from the cache too
        caplog.clear()
        data = load(folder, limit=3, units="words", max_source_length=4)
        assert "2 of 6 pairs: dropped 2 with an empty side and 2 longer" in caplog.text
    assert list(map(data.source.decode, rows(data.train_source))) == ["a b c", "b"]
    assert sources(data, "test") == german
    assert references(load(folder, max_eval_sentences=2), "test") == ["x y", "x"]


@pytest.mark.parametrize("stem", ["train", "val"])
def test_unequal_files_are_refused_with_both_counts(folder, stem):
    write(folder, stem, GERMAN * 3, ENGLISH)
    with pytest.raises(InputError, match=rf"{stem}\.de has 9 lines, but .*{stem}\.en has 3"):
        load(folder)


def test_a_blank_last_line_does_not_hide_a_missing_one(folder):
    write(folder, "train", [*GERMAN, ""], [*ENGLISH[1:], ""])
    with pytest.raises(InputError, match="has 4 lines"):
        load(folder)


def test_the_fingerprint_follows_the_text_and_not_its_files(folder, tmp_path):
    fingerprint = load(folder).fingerprint
    moved = shutil.move(folder, tmp_path / "moved")
    (moved / "train.de").unlink()
    (moved / "train.de.gz").write_bytes(gzip.compress("\r\n".join(GERMAN).encode("utf-16")))
    (moved / "train.en").write_text("\n".join(ENGLISH) + "\n\n\n")
    for language in ("de", "en"):
        (moved / f"val.{language}").rename(moved / f"dev.{language}")
    assert load(moved, max_eval_sentences=1).fingerprint == fingerprint
    changes = {"limit": 49}, {"units": "words"}, {"lowercase": True}, {"source_size": 99}
    assert len({fingerprint, *(load(moved, **change).fingerprint for change in changes)}) == 5


def test_a_file_edited_in_place_is_read_again(folder):
    before, status = load(folder), (folder / "train.en").stat()
    write(folder, "train", GERMAN, [text.replace("dog", "fox") for text in ENGLISH])
    os.utime(folder / "train.en", ns=(status.st_atime_ns, status.st_mtime_ns))
    after = load(folder)
    assert after.fingerprint != before.fingerprint
    assert after.target.decode(after.train_target.values) == "The fox runs."


def test_a_second_run_does_not_read_the_training_text(folder, monkeypatch):
    from nwsil.data.pairs import parallel_text

    first, opened, read_lines = load(folder), [], parallel_text.read_lines
    monkeypatch.setattr(parallel_text, "read_lines", lambda p: opened.append(p) or read_lines(p))
    assert rows(load(folder).train_target) == rows(first.train_target)
    assert {path.stem for path in opened} == {"val", "test"}


@both_units
def test_stored_codecs_are_used_in_place_of_training(folder, tmp_path, units, monkeypatch):
    first = load(folder, units=units, source_size=30, target_size=30)
    first.source.save(tmp_path / "run", "source")
    first.target.save(tmp_path / "run", "target")
    load(folder, units=units)  # the cache now holds other ids for the same settings
    monkeypatch.setattr(translation, "_trained_tokenizers", None)
    resumed = load(folder, stored=tmp_path / "run", units=units)
    assert rows(resumed.train_source) == rows(first.train_source)
    assert resumed.target_words == first.target_words


@pytest.mark.parametrize("name", ["target.values", "index.json", "source.model", "text.json"])
def test_a_damaged_cache_is_made_again(folder, name):
    expected = rows(load(folder).train_target)
    (path,) = cache_dir().rglob(name)
    os.truncate(path, 8)
    assert rows(load(folder).train_target) == expected


def test_an_interrupted_run_leaves_no_tokens(folder, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(token_cache, "write_json", interrupt)
    with pytest.raises(KeyboardInterrupt):
        load(folder)
    assert not list(cache_dir().rglob("*.values"))


@both_units
def test_tokenised_text_is_unescaped_and_noticed(folder, units):
    for stem in ("train", "test"):
        write(folder, stem, ["wir sind da ."], ["we &apos;re &quot; here &quot; ."])
    data = load(folder, units=units)
    assert references(data, "test") == ['we \'re " here " .']
    assert data.target.decode(data.train_target.values) == 'we \'re " here " .'
    assert "already tokenised" in data.notice


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"source": "fr"}, r"has no train\.fr \(it holds test\.de"),
        ({"source": "en"}, "are both 'en'"),
        ({"target_size": 10}, "target_size is 10.* at least"),
        ({"units": "words", "min_count": 9}, "Lower config.data.min_count"),
        ({"limit": 2}, "Every training pair"),
    ],
)
def test_unusable_settings_are_refused_with_the_cure(folder, settings, message):
    with pytest.raises(InputError, match=message):
        load(folder, **settings)


@pytest.mark.parametrize("stem", ["train", "val"])
def test_an_empty_split_is_refused(folder, stem):
    write(folder, stem, [], [])
    with pytest.raises(InputError, match=f"{stem} split of pets has no sentence pairs"):
        load(folder)


def test_a_cache_that_cannot_be_written_is_named(folder, monkeypatch):
    monkeypatch.setenv("NWSIL_CACHE", str(folder / "train.de"))
    with pytest.raises(InputError, match="Set NWSIL_CACHE"):
        load(folder)


def test_named_data_is_never_replaced_by_the_demo(folder, monkeypatch):
    with pytest.raises(InputError, match="does not exist"):
        load(folder / "absent")
    monkeypatch.setenv("NWSIL_DATA", str(folder.parent))
    assert load("", name="pets").name == "pets"
    with pytest.raises(InputError, match="holds multi30k/"):
        load("")


def test_the_demo_stands_in_when_nothing_is_named(caplog):
    data = load("", units="words")
    assert "No data was named" in data.notice and data.notice in caplog.text
    training = set(map(data.source.decode, rows(data.train_source)))
    assert len(training) == 4000 and training.isdisjoint(sources(data, "test"))
    reverse = load("demo", units="words", source="en", target="de")
    assert references(reverse, "val") == sources(data, "val")


def test_real_sets(real_data):
    data = load(real_data / "multi30k", limit=200, max_source_length=200)
    assert len(data.train_source.lengths) == 29000 and len(data.target.vocabulary) == 8000
    texts = references(data, "val")
    assert len(texts) == 1014
    assert [data.target.decode(data.target.encode(text)) for text in texts] == texts
    with pytest.raises(InputError, match=r"no train\.de and no train\.en"):
        load(real_data / "iwslt14")
