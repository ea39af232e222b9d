"""Saving, loading, and updating from data that do not fit in memory."""

from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pm_conjugate as pmc
from tests.examples import EXAMPLES, rows_of

VERSION_1 = Path(__file__).parent / "files" / "version_1.nc"


def shop(rows=slice(None), prior=2.0, noise=1.0):
    """One part for each kind of stored statistic. The file of version 1 needs it unchanged."""
    x, g, y = (
        np.arange(8.0)[rows],
        (np.arange(8) % 2)[rows],
        np.array([1, 0, 3, 2, 5, 4, 6, 9])[rows],
    )
    with pm.Model() as model:
        x, g = pm.Data("x", x), pm.Data("g", g)
        pm.Poisson("counts", pm.Gamma("rate", prior, 1, shape=2)[g], observed=y)
        pm.Poisson("huge", pm.Gamma("big", 1, 1e-6), observed=y + 10**6)
        pm.Exponential("waits", pm.LogNormal("hazard"), observed=y + 1.0)
        a = pm.Normal("a", 0, pm.HalfNormal("sd"), shape=2)
        pm.Normal("sales", a[g] + pm.Normal("b") * x, noise, observed=y)
        cov = pmc.InverseWishart("cov", 5, np.eye(2))
        mu = pm.MvNormal("mu", [1e6, 0], cov=cov)
        pm.MvNormal("pairs", mu, cov=cov, observed=np.column_stack([1e6 + y, y % 3]))
    return model


def test_a_file_of_version_1_opens_whole():
    loaded, expected = pmc.load(VERSION_1, shop(slice(2))), pmc.solve(shop())
    assert xr.load_dataset(VERSION_1).attrs["format_version"] == 1
    assert loaded.log_evidence == pytest.approx(expected.log_evidence, abs=1e-6)
    assert loaded.data_digest == expected.data_digest
    for name in expected:
        np.testing.assert_allclose(loaded[name].mean(), expected[name].mean(), rtol=1e-6)
    assert loaded.update({"counts": [7], "g": [1]})["rate"].params["alpha"].values.tolist() == [
        17,
        24,
    ]


def test_a_model_with_the_same_rows_can_still_leave_them_out(tmp_path):
    post = pmc.solve(shop())
    post.save(path := tmp_path / "post.nc")
    assert pmc.load(path, shop()).loo("sales").elpd == pytest.approx(post.loo("sales").elpd)
    with pytest.raises(ValueError, match="only their statistics"):
        pmc.load(path, shop(slice(3))).loo("sales")


def test_rows_without_statistics_must_come_with_the_model(tmp_path):
    def model(y):
        with pm.Model() as model:
            pm.StudentT("y", 3, pm.Normal("m"), observed=y)
        return model

    post = pmc.solve(model([1.0, 2.0]))
    post.save(path := tmp_path / "post.nc")
    assert pmc.load(path, model([1.0, 2.0])).log_evidence == post.log_evidence
    with pytest.raises(ValueError, match="must hold the same data"):
        pmc.load(path, model([1.0, 3.0]))
    with pytest.raises(pmc.NotConjugateError, match="no sufficient statistics"):
        post.update({"y": [1.0]})


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: shop(prior=2.5), "rate had other parameters"),
        (lambda: shop(noise=1.1), "sales had other parameters"),
        (lambda: pmc.beta_bernoulli([1]), "only one of them has a"),
    ],
)
def test_another_model_is_refused(model, message):
    with pytest.raises(ValueError, match=f"does not match.*{message}"):
        pmc.load(VERSION_1, model())


def test_damaged_and_newer_files(tmp_path):
    path, stored = tmp_path / "post.nc", xr.load_dataset(VERSION_1)
    path.write_bytes(VERSION_1.read_bytes()[:3000])
    with pytest.raises(ValueError, match="is damaged"):
        pmc.load(path, shop())
    for changed, message in (
        (stored.assign(statistic_0_0=stored["statistic_0_0"] + 1), "do not match their checksum"),
        (stored.assign_attrs(format_version=2), "format version 2.*Upgrade"),
        (xr.Dataset({"x": 1}), "is not a posterior"),
    ):
        changed.to_netcdf(path)
        with pytest.raises(ValueError, match=message):
            pmc.load(path, shop())


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    post, path = pmc.solve(pmc.beta_bernoulli([1])), tmp_path / "post.nc"
    post.save(path)
    before = path.read_bytes()

    def disk_full(self, draft, **kwargs):
        draft.write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(xr.Dataset, "to_netcdf", disk_full)
    with pytest.raises(OSError, match="No space"):
        post.update({"y": [0]}).save(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_dask_arrays_equal_the_batch_fit(example):
    data = example.data(60)
    lazy = {
        key: da.from_array(value[10:], chunks=(5 + 6 * i, *value.shape[1:]))
        for i, (key, value) in enumerate(data.items())
    }
    post = pmc.solve(example.model(rows_of(data, slice(10)))).update(lazy)
    close = 1e-9 if example.method == "exact" else 1e-4
    assert post.log_evidence == pytest.approx(
        pmc.solve(example.model(data)).log_evidence, abs=close
    )


def test_dataframe_columns_on_a_local_cluster():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "y": rng.poisson(3, 3000),
            "exposure": rng.uniform(1, 2, 3000),
            "groups": rng.choice(["a", "b"], 3000),
        }
    )
    first = table[:20]
    post = pmc.solve(pmc.gamma_poisson(first.y, exposure=first.exposure, groups=first.groups))
    lazy = dd.from_pandas(table[20:], npartitions=11)
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
        found = post.update(lazy)["rate"].params
        with pytest.raises(ValueError, match="at least 0"):
            post.update(
                {"y": -lazy.y, "exposure": lazy.exposure, "groups": lazy.groups}, progressbar=False
            )
    sums = table.groupby("groups").sum()
    np.testing.assert_allclose([found["alpha"], found["beta"]], [1 + sums.y, 1 + sums.exposure])


def test_other_labels_are_refused(tmp_path):
    pmc.solve(pmc.beta_bernoulli([1, 0], groups=["a", "b"])).save(tmp_path / "post.nc")
    with pytest.raises(ValueError, match=r"the dim group had the labels \['a', 'b'\]"):
        pmc.load(tmp_path / "post.nc", pmc.beta_bernoulli([1, 0], groups=["b", "c"]))


@pytest.mark.parametrize(
    ("dtype", "change"), [(int, lambda x: x / 100), (int, np.square), (float, abs)]
)
def test_another_design_is_refused(dtype, change, tmp_path):
    def model(function):
        with pm.Model() as model:
            x = pm.Data("x", np.arange(4, dtype=dtype))
            pm.Normal("y", pm.Normal("b") * function(x), observed=np.ones(4))
        return model

    pmc.solve(model(lambda x: x)).save(tmp_path / "post.nc")
    with pytest.raises(ValueError, match="y had other parameters"):
        pmc.load(tmp_path / "post.nc", model(change))


def test_a_file_that_took_a_uniform_for_flat_opens_with_its_bounds_respected():
    t = np.arange(6)
    with pm.Model() as model:
        mean = (pm.DiscreteUniform("k", 0, 3) > t) * pm.Uniform("b", -1e3, 1e3)
        pm.Normal("y", mean, observed=np.sin(t))
    loaded = pmc.load(VERSION_1.with_stem("version_1_uniform"), model)
    ks, sums = np.arange(1, 4), np.sin(t).cumsum()[:3]
    odds = np.sum(np.sqrt(2 * np.pi / ks) * np.exp(sums**2 / 2 / ks)) / 2e3
    np.testing.assert_allclose(loaded["k"].cdf(0), 1 / (1 + odds), atol=1e-6)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_a_partly_observed_variable_that_pymc_does_not_split(tmp_path):
    with pm.Model() as model:
        pm.Weibull("y", 2, pm.LogNormal("scale"), observed=np.array([1.8, np.nan, 1.0, 1.3]))
    (post := pmc.solve(model)).save(tmp_path / "post.nc")
    assert pmc.load(tmp_path / "post.nc", model).log_evidence == post.log_evidence
