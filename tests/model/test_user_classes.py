"""A user's class never takes the name of a built-in one in a model file."""

import pytest

import wonham as wh
from wonham.chains import KINDS
from wonham.emissions.base import FAMILIES
from wonham.parameters.component import Component

TWO = [[0.95, 0.05], [0.1, 0.9]]


@pytest.fixture(autouse=True)
def registries():
    saved = [(registry, dict(registry)) for registry in (FAMILIES, KINDS)]
    yield
    for registry, entries in saved:
        registry.clear()
        registry.update(entries)


def own_gamma(factor=1.0):
    class Gamma(wh.Family):
        shape: wh.Shape
        scale: wh.Positive

        def log_density(self, y):
            return -factor * y / self.scale

    return Gamma


def reloaded(model, path):
    model.save(path)
    return wh.load(path)


@pytest.mark.parametrize("name", ["m.toml", "m.json"])
def test_each_class_loads_as_itself(tmp_path, name):
    own = own_gamma()
    for kind in wh.Gamma, own:
        assert type(reloaded(wh.HMM(TWO, kind([1, 2], [1, 3])), tmp_path / name).emission) is kind
    joint = wh.HMM(TWO, wh.Joint({"a": wh.Gamma([1, 2], [1, 3]), "b": own([1, 2], [1, 3])}))
    assert list(map(type, reloaded(joint, tmp_path / name).emission.parts.values())) == [wh.Gamma, own]


def test_a_redefined_class_replaces_the_earlier_one(tmp_path):
    wh.HMM(TWO, own_gamma()([1, 2], [1, 3])).save(tmp_path / "m.toml")
    latest = own_gamma(2.0)
    assert type(wh.load(tmp_path / "m.toml").emission) is latest


def test_a_file_of_a_class_that_is_not_defined_is_refused(tmp_path):
    wh.HMM(TWO, own_gamma()([1, 2], [1, 3])).save(tmp_path / "m.toml")
    del FAMILIES["user.gamma"]
    with pytest.raises(wh.ModelError, match=r"'user\.gamma'.*Define or import"):
        wh.load(tmp_path / "m.toml")


def test_a_subclass_of_a_chain_with_the_same_name(tmp_path):
    class Rates(wh.Rates):
        pass

    for kind in wh.Rates, Rates:
        model = wh.HMM(kind([[-1, 1], [1, -1]]), wh.Diffusion([0, 1], 1))
        assert type(reloaded(model, tmp_path / "m.toml").transition) is kind


def test_a_built_in_class_that_is_imported_later_takes_its_name_back():
    class Part(Component, abstract=True):
        registry = {}  # noqa: RUF012

    own, built_in = (type("Kind", (Part,), {"__module__": module}) for module in ("notebook", "wonham.kind"))
    assert Part.registry == {"kind": built_in, "user.kind": own}
