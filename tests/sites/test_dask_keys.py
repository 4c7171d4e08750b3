"""The keys that say which Dask cluster a site borrows from."""

import pytest

from headway.client.site_file import read_sites
from headway.model.errors import BadInputError
from headway.sites.dask import Dask

DASK = '[sites.own]\nkind = "dask"\n'
BY_CLASS = f'{DASK}cluster = "dask_jobqueue.PBSCluster"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DASK, "address: say which cluster"),
        (f'{BY_CLASS}address = "a:1"', "cluster: it contradicts address"),
        (f'{DASK}address = "http://a:8787"', "address: 'http://a:8787' is not a scheduler's"),
        (f'{DASK}address = "a:70000"', "address: 'a:70000' is not a scheduler's"),
        (f'{DASK}address = "a:1"\ncluster_args.cores = 1', "there is no `cluster` to take them"),
        (f'{DASK}cluster = "LocalCluster"', "cluster: 'LocalCluster' is not a class"),
        (f"{BY_CLASS}cluster_args.n_workers = 3", "cluster_args.n_workers: Headway starts"),
        (f'{BY_CLASS}cluster_args.security = "tls"', "security: it must be true or false"),
        (f'{DASK}address = "tls://a:1"\ntls_key = "k"', "tls_ca_file: TLS needs it"),
        (f'{DASK}address = "a:1"\ntls_ca_file = "c"\ntls_cert = "c"', "must begin with tls://"),
    ],
)
def test_a_fault_is_named_by_its_key(tmp_path, text, message):
    (tmp_path / "sites.toml").write_text(text)
    (site,) = read_sites(str(tmp_path / "sites.toml"))

    with pytest.raises(BadInputError) as error:
        Dask.check(site)

    assert message in str(error.value)


def test_an_argument_of_the_class_is_not_taken_for_a_misspelt_key(tmp_path):
    (tmp_path / "sites.toml").write_text(f'{BY_CLASS}walltime = "01:00:00"')

    with pytest.raises(BadInputError, match=r"own\.walltime: .* Put it in cluster_args"):
        read_sites(str(tmp_path / "sites.toml"))
