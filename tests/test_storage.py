"""Saved files and pickles."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import DATA

from fastkde import KDE, Kernel, load
from fastkde._api import refitted

FORMAT_1 = DATA / "format_1.fastkde"
FRAME = pd.DataFrame(
    {
        "t": 17 * 10**17 + np.array([0, 5, 9, 30]),
        "größe": [0.5, 3.5, 1.0, 2.0],
        "angle": [10.0, 350, 40, 90],
    }
)


def with_every_option():
    return KDE(
        FRAME,
        [[90.0, 2, 0], [2, 4, 1], [0, 1, 2500]],
        kernel=Kernel("biweight", product=True, vanishing_moments=3),
        weights=[1, 2, 0, 4],
        bounds=[None, (0, None), (0, 360)],
        periodic=["angle"],
        adaptive=[1, 2, 1, 3],
        rtol=1e-8,
        atol=1e-30,
        backend="numpy",
    )


def in_float32():
    return KDE(np.float32([1, 2, 4]), backend="numpy")


@pytest.mark.parametrize(
    ("make", "points"), [(with_every_option, FRAME), (in_float32, np.float32([0, 3]))]
)
def test_round_trips(make, points, tmp_path):
    kde = make()
    kde.save(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(kde))):
        np.testing.assert_array_equal(copy.pdf(points), kde.pdf(points), strict=True)
        assert copy.names == kde.names
        assert repr(copy) == repr(kde)


def with_options_of_format_2():
    return KDE(
        FRAME[["größe", "angle"]] + [1e9, 0],
        "scott",
        form="diagonal",
        adjust=1.5,
        counts=[3, 1, 0, 2],
        n_eff=4.5,
        bounds=[None, (10, 400)],
        log=["größe", "angle"],
        backend="numpy",
    )


def test_the_options_of_format_2_survive(tmp_path):
    kde = with_options_of_format_2()
    points = [[1e9 + 1, 10], [1e9 + 2, 70]]
    kde.save(tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(kde))):
        assert copy.n_eff == 4.5
        np.testing.assert_array_equal(copy.stderr(points), kde.stderr(points))
        np.testing.assert_array_equal(copy.logpdf_loo(), kde.logpdf_loo())
        np.testing.assert_array_equal(refitted(copy, [1, 0]).H, refitted(kde, [1, 0]).H)


def test_format_1_opens():
    expected = with_every_option().pdf(FRAME)
    np.testing.assert_allclose(load(FORMAT_1).pdf(FRAME), expected, rtol=1e-12)


def test_a_model_keeps_the_bandwidth_that_its_rule_chose(tmp_path):
    rewritten(tmp_path / "model.npz", {"rule": "scott"})
    np.testing.assert_allclose(load(tmp_path / "model.npz").H, with_every_option().H)


def test_a_pickle_carries_nothing_prepared(rng):
    data = rng.standard_normal((30_000, 2))
    kde = KDE(data, backend="numba")
    kde.pdf(data)
    assert len(pickle.dumps(kde)) < data.nbytes + 3000


def rewritten(path, header=(), source=FORMAT_1, **arrays):
    """Writes a saved file to `path`, with some of its header's keys or its arrays changed."""
    with np.load(source) as archive:
        entries = dict(archive) | arrays
    changed = json.loads(entries["header"].tobytes()) | dict(header)
    entries["header"] = np.frombuffer(json.dumps(changed).encode(), np.uint8)
    np.savez(path, **entries)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_bytes(FORMAT_1.read_bytes()[:-40]), "truncated"),
        (lambda path: path.write_bytes(b""), "not a saved fastkde model"),
        (lambda path: path.write_bytes(pickle.dumps([1])), "not a saved fastkde model"),
        (lambda path: np.savez(path, x=[1]), "not a saved fastkde model"),
        (lambda path: rewritten(path, {"format": "other"}), "not a saved fastkde model"),
        (lambda path: rewritten(path, {"version": 3}), "newer.*Upgrade"),
        (lambda path: rewritten(path, weights=np.ones(2)), "damaged"),
        (lambda path: rewritten(path, weights=np.array([print] * 4)), "damaged"),
    ],
)
def test_bad_files(spoil, words, tmp_path):
    spoil(tmp_path / "model.npz")
    with pytest.raises(ValueError, match=words):
        load(tmp_path / "model.npz")


@pytest.mark.parametrize(
    ("header", "arrays"),
    [
        ({}, {"counts": np.array([1, 0.5, 1, 1])}),
        ({}, {"log_maps": np.zeros((2, 5))}),
        ({"log_axes": []}, {}),
        ({"log_axes": [0, 2]}, {}),
        ({"n_eff": -1}, {}),
        ({"form": "round"}, {}),
    ],
)
def test_damaged_options_are_refused(header, arrays, tmp_path):
    with_options_of_format_2().save(tmp_path / "whole")
    rewritten(tmp_path / "model.npz", header, tmp_path / "whole", **arrays)
    with pytest.raises(ValueError, match="damaged"):
        load(tmp_path / "model.npz")


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def fail(file, **_):
        file.write(b"half")
        raise OSError("disk full")

    (tmp_path / "model").write_text("old")
    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(OSError, match="disk full"):
        with_every_option().save(tmp_path / "model")
    with pytest.raises(ValueError, match="function cannot be saved"):
        KDE([0], 1, kernel=abs).save(tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("bits_per_byte", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_no_flipped_bit_gives_another_model(bits_per_byte, rng, tmp_path):
    # Large enough that NumPy need not read an array's entry to its end.
    kde = KDE(rng.standard_normal(1500), 0.3, weights=rng.random(1500), backend="numpy")
    path = tmp_path / "model"
    kde.save(path)
    whole = path.read_bytes()
    first_array = whole.index(b"samples.npy")
    directory = whole.index(b"PK\x01\x02")
    places = [
        *range(first_array - 30, first_array + 130),
        *range(directory, len(whole)),
        *range(0, directory, 211),
    ]
    outcomes = set()
    for place in places:
        for bit in rng.permutation(8)[:bits_per_byte].tolist():
            flipped = bytearray(whole)
            flipped[place] ^= 1 << bit
            path.write_bytes(flipped)
            try:
                outcomes.add(float(load(path).pdf(0.5)))
            except ValueError:
                outcomes.add("refused")
    assert outcomes == {"refused", float(kde.pdf(0.5))}
