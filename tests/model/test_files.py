import functools
import hashlib
import json
import os
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxsid
from jaxsid import Ensemble, InputError, Lags, Model, ParetoSet
from jaxsid.cells.linear import Linear
from jaxsid.cells.polynomial import Polynomial
from jaxsid.core import limits
from jaxsid.model.files import load_tree, save_tree

DATA = jaxsid.systems.example("mimo", samples=40)


class Network(jaxsid.Cell):
    net: eqx.nn.MLP
    memory: eqx.nn.GRUCell
    last: object

    def __init__(self, last):
        self.net = eqx.nn.MLP(7, 2, 4, 1, jax.nn.silu, key=jax.random.key(0))
        self.memory = eqx.nn.GRUCell(4, 3, key=jax.random.key(1))
        self.last = last

    hidden_size = property(lambda self: 3)

    def output(self, hidden, x):
        return self.last(self.net(jax.numpy.concatenate([hidden, x])))

    def advance(self, hidden, x, error):
        return self.memory(x, hidden)


def cube(x):
    return x**3


def with_cell(cell):
    return Model.for_data(cell, DATA, Lags(na=1, nb=1))


def make_front():
    linear = with_cell(Linear(np.linspace(-0.3, 0.4, 8).reshape(2, 4), np.array([0.1, 1 / 3])))
    linear = linear.with_info(
        warmup=5,
        notes=("größer als \N{GREEK SMALL LETTER PI}",),
        errors={"1": [[0.1, float("inf")]]},
        details={"class": {"array": None}, "seed": 2**70},
    )
    curved = with_cell(Polynomial.of([[[0], [2, 3]], [[1, 1]]], [[0.5, 0.2], [0.1]], 4))
    members = (linear, curved, Ensemble([linear, curved], [0.25, 0.75]))
    objectives = {"size": np.array([3, 10, 13]), "error": np.array([0.3, 0.2, np.inf])}
    weights = np.array([0.5, 0.5, 0.0])
    return ParetoSet(members, objectives, np.array([3.0, 2.0, 1.0]), 2, 20, ("a note",), weights)


FRONT = make_front()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "front.jaxsid"
    jaxsid.save(FRONT, path)
    return path


def rewritten(source, change, checksum=True):
    """A copy of a file with its JSON changed, written as the documented format says."""
    with zipfile.ZipFile(source) as archive:
        parts = {n: json.loads(archive.read(f"{n}.json")) for n in ("header", "tree")}
        parts["arrays"] = archive.read("arrays.bin")
    change(parts)
    tree = json.dumps(parts["tree"]).encode()
    if checksum:
        parts["header"]["sha256"] = hashlib.sha256(tree + parts["arrays"]).hexdigest()
    with zipfile.ZipFile(path := source.with_name("changed"), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("header.json", json.dumps(parts["header"]))
        archive.writestr("tree.json", tree)
        archive.writestr("arrays.bin", parts["arrays"])
    return path


def member(parts, index=0):
    return parts["tree"]["fields"]["members"]["tuple"][index]["fields"]


def test_everything_comes_back_and_saves_to_the_same_bytes(saved, tmp_path):
    front = jaxsid.load(saved)
    assert repr(front) == repr(FRONT) and front.horizon == 20
    np.testing.assert_array_equal(front.fitted_weights, FRONT.fitted_weights)
    for loaded, original in zip(front, FRONT, strict=True):
        assert loaded.info == original.info
        jaxsid.save(original, tmp_path / "one")
        leaves = (jax.tree.leaves(m) for m in (jaxsid.load(tmp_path / "one"), original))
        assert all(a.tobytes() == b.tobytes() for a, b in zip(*leaves, strict=True))
    jaxsid.save(front, tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == saved.read_bytes()


def test_a_new_process_predicts_and_saves_the_same_bits(saved, tmp_path):
    script = (
        "import sys, jaxsid; front = jaxsid.load(sys.argv[1]); jaxsid.save(front, sys.argv[2]);"
        "print(jaxsid.predict(front, jaxsid.systems.example('mimo', 40)).tobytes().hex())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, saved, tmp_path / "again"])
    assert printed.decode().strip() == jaxsid.predict(FRONT, DATA).tobytes().hex()
    assert (tmp_path / "again").read_bytes() == saved.read_bytes()


def test_a_users_cell_loads_only_when_it_is_listed(tmp_path):
    path, model = tmp_path / "own", with_cell(Network(cube))
    with jax.numpy_dtype_promotion("standard"):
        jaxsid.save(model, path)
        loaded = jaxsid.load(path, cells=[Network, cube])
        np.testing.assert_array_equal(jaxsid.predict(loaded, DATA), jaxsid.predict(model, DATA))
    with pytest.raises(InputError, match=r"cells=\[Network\]"):
        jaxsid.load(path)
    with pytest.raises(InputError, match=r"cells=\[cube\]"):
        jaxsid.load(path, cells=[Network])
    with pytest.raises(InputError, match="has the fields"):
        jaxsid.load(path, cells=[type("Network", (Linear,), {}), cube])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: with_cell(Network(lambda x: x)), r"cell\.last is a lambda"),
        (lambda: FRONT[0].with_info(details={"when": {1}}), r"details\['when'\] is of type set"),
        (lambda: FRONT[0].with_info(details={"a": np.array([None])}), "array of object"),
        (lambda: with_cell(Linear(np.ones((2, 3)), np.ones(2))), "inconsistent"),
        (lambda: [FRONT], "not list"),
    ],
)
def test_what_cannot_be_stored_is_refused_before_writing(tmp_path, make, message):
    (path := tmp_path / "old").write_text("previous")
    with pytest.raises(InputError, match=message):
        jaxsid.save(make(), path)
    assert os.listdir(tmp_path) == ["old"] and path.read_text() == "previous"


def test_any_tree_round_trips(tmp_path):
    arrays = [np.arange(6).astype(t).reshape(2, 3).T for t in ("u1", ">i8", "f4", "c16", "?")]
    plain = {(1, "a"): [None, True, -0.0, float("-inf"), (), {}], "lags": Lags(na=2), 3: "\ud800"}
    others = [np.float32(2), np.zeros((0, 3)), jax.numpy.ones(2), jax.random.key(7)]
    activation = functools.partial(jax.nn.leaky_relu, negative_slope=0.5)
    save_tree((plain, arrays, others, activation, FRONT[0].numerics()), tmp_path / "tree")
    tree, loaded, (scalar, empty, ones, key), function, model = load_tree(tmp_path / "tree")
    assert repr(tree) == repr(plain)
    for a, b in zip(loaded, arrays, strict=True):
        assert a.dtype.name == b.dtype.name and (a == b).all() and a.flags.writeable
    assert (type(scalar), empty.shape, ones.tolist()) == (np.float32, (0, 3), [1, 1])
    assert key == jax.random.key(7) and model.info is None
    assert (function.func, function.keywords) == (jax.nn.leaky_relu, {"negative_slope": 0.5})
    with pytest.raises(InputError, match="a model or a Pareto set is expected"):
        jaxsid.load(tmp_path / "tree")


def test_a_field_added_later_takes_its_default(saved):
    path = rewritten(saved, lambda parts: parts["tree"]["fields"].pop("notes"))
    assert repr(jaxsid.load(path)) == repr(replace(FRONT, notes=()))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: p["header"].update(version=4), "newer.*upgrade"),
        (lambda p: p["header"].update(format="other"), "not a jaxsid model file"),
        (lambda p: p["tree"].update({"class": "this.Anything"}), "does not know"),
        (lambda p: p["tree"]["fields"].update(best_index=3), "best member"),
        (lambda p: p["tree"]["fields"]["errors"].update(shape=[10**12]), "inconsistent"),
        (lambda p: p["tree"]["fields"]["errors"].update(offset=0), "out of place"),
        (lambda p: p["tree"]["fields"]["errors"].update(array="object"), "inconsistent"),
        (lambda p: member(p).update(y_reach=0), "lags"),
        (lambda p: member(p).update(u_reach=10**9), "past the limit"),
        (lambda p: member(p)["cell"]["fields"]["weights"].update(shape=[4, 2]), "inconsistent"),
        (lambda p: member(p, 1)["cell"]["fields"].update(regressor_count=2), "inconsistent"),
        (lambda p: p.update(arrays=p["arrays"][:-8]), "inconsistent"),
    ],
)
def test_newer_and_inconsistent_files_are_refused(saved, change, message):
    with pytest.raises(InputError, match=f"cannot load .*{message}"):
        jaxsid.load(rewritten(saved, change))
    assert "this" not in sys.modules


def test_edited_foreign_and_absent_files_are_refused(saved, tmp_path):
    edited = rewritten(saved, lambda p: p["tree"]["fields"].update(best_index=0), checksum=False)
    (tmp_path / "text").write_text("u,y\n1,2\n")
    (tmp_path / "empty").touch()
    np.savez(tmp_path / "arrays.npz", u=np.ones(3))
    messages = {edited: "checksum", "text": "not a jaxsid", "arrays.npz": "not a jaxsid"}
    for name, message in (messages | {"empty": "is empty", "absent": "No such file"}).items():
        with pytest.raises(InputError, match=message):
            jaxsid.load(tmp_path / name)


def test_oversized_files_are_neither_read_nor_written(saved, tmp_path, monkeypatch):
    monkeypatch.setitem(limits.LIMITS, "bytes of model file", 100_000)
    (tmp_path / "large").write_bytes(saved.read_bytes() + bytes(100_000))
    swollen = rewritten(saved, lambda parts: parts.update(arrays=bytes(200_000)))
    assert swollen.stat().st_size < 10_000
    for path, message in ((tmp_path / "large", "past the limit"), (swollen, "when unpacked")):
        with pytest.raises(InputError, match=message):
            jaxsid.load(path)
    with pytest.raises(InputError, match="past the limit"):
        save_tree(np.zeros(20_000), tmp_path / "new")
    assert not (tmp_path / "new").exists()


@settings(max_examples=300)
@given(st.integers(0, 2**32), st.sampled_from(["cut", "overwrite", "insert", "delete"]))
def test_damaged_bytes_give_the_right_model_or_our_error(saved, seed, how):
    generator, original = np.random.default_rng(seed), saved.read_bytes()
    at, junk = generator.integers(len(original)), generator.bytes(generator.integers(1, 4))
    head, tail, rest = original[:at], original[at:], original[at + len(junk) :]
    forms = {"cut": head, "overwrite": head + junk + rest, "insert": head + junk + tail}
    (path := saved.with_name("damaged")).write_bytes(forms.get(how, head + rest))
    try:
        front = jaxsid.load(path)
    except InputError:
        return
    jaxsid.save(front, path)
    assert path.read_bytes() == original


def slots(node):
    for key in node if isinstance(node, dict) else range(len(node) * isinstance(node, list)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from slots(node[key])


@settings(max_examples=150)
@given(st.integers(0, 2**32), st.sampled_from([None, -1, 1.5, 10**12, "x", [], {"tuple": []}, {}]))
def test_forged_trees_give_a_working_model_or_our_error(saved, seed, junk):
    def change(parts):
        places = list(slots(parts["tree"]))
        node, key = places[np.random.default_rng(seed).integers(len(places))]
        node[key] = junk

    try:
        front = jaxsid.load(rewritten(saved, change))
        predicted = jaxsid.predict(front, DATA)
    except InputError:
        return
    assert predicted.shape == DATA.y.shape


@pytest.mark.parametrize(
    "name", ["arx", "polynomial", "rbf", "mlp", "rmlp", "state-space", "ensemble", "set"]
)
def test_files_of_the_first_format_still_predict_the_same(name):
    folder = Path(__file__).parents[1] / "fixtures"
    expected = json.loads((folder / "expected.json").read_text())
    model = jaxsid.load(folder / f"{name}.jaxsid")
    predicted = jaxsid.predict(model, jaxsid.Data(u=expected["u"], y=expected["y"]))
    assert getattr(model, "family", "set") == name
    np.testing.assert_allclose(predicted, expected[name], rtol=0, atol=1e-9)


def test_a_file_of_the_second_format_keeps_its_rails_and_kinks():
    folder = Path(__file__).parents[1] / "fixtures"
    expected = json.loads((folder / "expected.json").read_text())
    model = jaxsid.load(folder / "railed.jaxsid")
    predicted = jaxsid.predict(model, jaxsid.Data(u=expected["u"], y=expected["y"]))
    np.testing.assert_allclose(predicted, expected["railed"], rtol=0, atol=1e-9)
    assert all(m.rails is not None and m.cell.kinks.any() for m in model.members)
