import pytest

from headway.client.site_file import read_sites
from headway.model.errors import BadInputError

SLURM = '[sites.campus]\nkind = "slurm"\n'
SSH = '[sites.lab]\nkind = "ssh"\nhosts = ["a", "me@b"]\n'
DASK = '[sites.own]\nkind = "dask"\n'
BY_CLASS = f'{DASK}cluster = "dask_jobqueue.PBSCluster"\n'


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "sites.toml").write_bytes(text.encode(encoding))
        return read_sites(str(tmp_path / "sites.toml"))

    return read


def test_units_defaults_and_paths_are_worked_out(read, tmp_path):
    text = f'{SLURM}memory = "2G"\ncredentials = [{{name = "x", token_file = "t"}}]\n{SSH}'

    campus, lab = read(text)

    assert (campus.cpus, campus.memory, campus.gpus, campus.lifetime) == (1, 2 << 30, 0, 3600)
    assert campus.credentials[0].token_file == str(tmp_path / "t")
    assert (lab.cpus, lab.lifetime, lab.most_pilots) == (None, None, 2)
    assert read(text.replace("\n", "\r\n"), "utf-16") == [campus, lab]


def test_what_submit_args_may_ask_for_has_no_default(read):
    forms = ("--partition=main", "--gres=gpu:a100:1", "-c4")

    sites = [read(f'{SLURM}submit_args = ["{form}"]')[0] for form in forms]

    assert [(site.cpus, site.gpus) for site in sites] == [(1, 0), (1, None), (None, 0)]


def test_a_dask_sites_paths_start_from_the_file_and_a_bare_program_stays_a_name(read, tmp_path):
    (site,) = read(f'{DASK}scheduler_file = "s.json"\npython = "env/bin/python"')

    assert (site.scheduler_file, site.python) == (
        f"{tmp_path}/s.json",
        f"{tmp_path}/env/bin/python",
    )
    assert (site.cpus, site.gpus, site.lifetime, site.most_pilots) == (None, None, None, 4)
    assert read(f'{BY_CLASS}python = "python3"')[0].python == "python3"


@pytest.mark.parametrize(
    ("walltime", "seconds"),
    [("01:30:00", 5400), ("1-00:00:10", 86_410), ("01:30", None), ("00:00:00", None)],
)
def test_a_walltime_is_the_lifetime_if_it_can_mean_only_one_thing(read, walltime, seconds):
    assert read(f'{BY_CLASS}cluster_args.walltime = "{walltime}"')[0].lifetime == seconds


def test_pilots_share_a_host_only_with_stated_parts_of_it(read):
    parts = 'cpus = 2\nmemory = "1G"\n'
    forms = ("", parts, f"{parts}gpus = 1")

    assert [read(f"{SSH}max_pilots = 6\n{x}")[0].most_pilots for x in forms] == [2, 6, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there is no site"),
        (f"{SLURM}other_account = true", "other_account: there is no such key"),
        (f"{SLURM}shared_account = true\nrun_as_user = true", "it contradicts run_as_user"),
        ("[site.campus]", "site: there is no such key. Did you mean sites?"),
        ('[sites]\nkind = "slurm"', "sites.kind: a site is a table"),
        ("[sites.campus", "is not valid TOML"),
        ('[sites."a b"]\nkind = "slurm"', "cannot name a site"),
        ('[sites.campus]\nkind = "pbs"', "sites.campus.kind: it must be"),
        (
            f"{SLURM}max_pilot = 3",
            "campus.max_pilot: there is no such key. Did you mean max_pilots",
        ),
        (f'{SLURM}cpus = "4"', "campus.cpus: expected a whole number, got text"),
        (f"{SLURM}max_pilots = -1", "campus.max_pilots: expected a whole number >= 0"),
        (f"{SLURM}lifetime = 30", "campus.lifetime: '30' has no unit"),
        (f'{SLURM}memory = "lots"', "campus.memory: 'lots' is not a size"),
        (f'{SLURM}submit_args = "-p main"', "campus.submit_args: expected a list, got text"),
        (f'{SLURM}submit_args = ["a\\nb"]', "campus.submit_args: 'a\\nb' is not one line"),
        (f'{SLURM}hosts = ["a"]', "campus.hosts: only an ssh site"),
        (f'{SLURM}login = "-oProxyCommand=x"', "campus.login: '-oProxyCommand=x' is not a host"),
        (f'{SLURM}credential_policy = "per-user"', "campus.credentials: the per-user policy"),
        (f'{SLURM}credentials = [{{account = "a"}}]', "campus.credentials[0]: it needs a name"),
        (f'{SLURM}credentials = [{{name = "a"}}, {{name = "a"}}]', "two have the same name"),
        (f'{SLURM}credentials = [{{name = "a", acount = "a"}}]', "[0].acount: there is no such"),
        (f'{SLURM}credentials = [{{name = "a", account = "$(x)"}}]', "[0].account: '$(x)' is not"),
        (
            f'{SLURM}credentials = [{{name = "a", ssh_key = "k"}}]',
            "[0].ssh_key: there is no `login`",
        ),
        ('[sites.lab]\nkind = "ssh"', "lab.hosts: an ssh site needs them"),
        (f'{SLURM}address = "a:1"', "campus.address: it means nothing to the kind slurm"),
        (f'{BY_CLASS}submit_args = ["-q"]', "own.submit_args: it means nothing to the kind dask"),
        (f'{BY_CLASS}credentials = [{{name = "a", account = "b"}}]', "[0].account: it means"),
    ],
)
def test_a_fault_is_named_by_its_key(read, text, message):
    with pytest.raises(BadInputError) as error:
        read(text)

    assert message in str(error.value)
