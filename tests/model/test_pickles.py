"""The pickles that releases wrote open whole, and today's name nothing that a later change could move."""

import io
import json
import pickle
import zipfile

import pickled
import pytest
from places import SAVED

import wonham as wh

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
ARCHIVES = {file.stem: zipfile.ZipFile(io.BytesIO(file.read_bytes())) for file in (SAVED / "pickles").glob("*.zip")}
ANSWERS = {release: json.loads(archive.read("answers.json")) for release, archive in ARCHIVES.items()}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pickled.write_table()


def assert_same(found, expected):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = [found[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        assert len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert found == (
            pytest.approx(expected, rel=1e-6, abs=1e-9, nan_ok=True) if isinstance(expected, float) else expected
        )


class Strict(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("wonham.") or (module, name) == ("wonham.sklearn", "HMMEstimator")
        return super().find_class(module, name)


def opened(release, name, folder):
    (path := folder / "old.pickle").write_bytes(ARCHIVES[release].read(f"{name}.pickle"))
    return wh.load_pickle(path)


@pytest.mark.parametrize(("release", "name"), [(release, name) for release in ANSWERS for name in ANSWERS[release]])
def test_a_released_pickle_gives_its_answers_and_is_pickled_again_as_a_document(release, name, tmp_path):
    one = opened(release, name, tmp_path)
    again = Strict(io.BytesIO(pickle.dumps(one))).load()
    for own in (one, again):
        assert_same(pickled.answers(name, own), ANSWERS[release][name])


def test_a_fit_opens_when_the_files_that_it_scanned_are_gone(tmp_path):
    (tmp_path / pickled.TABLE).unlink()
    assert opened("0.1.0", "fit-scan", tmp_path).log_likelihood == ANSWERS["0.1.0"]["fit-scan"][0]


def test_todays_objects_are_pickled_as_documents(tmp_path):
    for name, one in pickled.objects().items():
        (path := tmp_path / "new.pickle").write_bytes(content := pickle.dumps(one))
        expected = pickled.answers(name, one)
        assert_same(pickled.answers(name, Strict(io.BytesIO(content)).load()), expected)
        assert type(wh.load_pickle(path)) is type(one)


def test_what_is_no_pickle_of_ours_is_refused(tmp_path):
    (path := tmp_path / "cut.pickle").write_bytes(pickle.dumps(pickled.TWO)[:-20])
    with pytest.raises(wh.ModelError, match="not a whole pickle"):
        wh.load_pickle(path)
    with pytest.raises(wh.ModelError, match="Cannot read"):
        wh.load_pickle(tmp_path / "absent.pickle")
    with pytest.raises(wh.ModelError, match="Upgrade wonham"):
        wh._unpickle("HMM", 2, {})
