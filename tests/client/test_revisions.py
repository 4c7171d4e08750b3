import os
import shutil
import subprocess

import pytest

from headway.client import git, revisions
from headway.model.home import Home
from headway.model.revisions import Revision
from tests.end_to_end.driver import until


class Project:
    """A real repository, which counts how often Headway runs git in it."""

    def __init__(self, folder, home):
        self.folder, self.home, self.runs = folder, home, 0

    def shell(self, script):
        done = subprocess.run(script, shell=True, cwd=self.folder, capture_output=True, check=True)
        return done.stdout.decode().strip()

    def revision(self, folder="."):
        return revisions.current(os.fsencode(self.folder / folder), self.home)

    def expected(self, changed):
        return Revision(self.shell("git rev-parse HEAD"), changed)

    def kept(self):
        """The revision, once it is found without git."""

        def runs_no_git():
            before = self.runs
            self.revision()
            return self.runs == before

        until(runs_no_git)
        return self.revision()


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    (tmp_path / "gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.org\n")
    (tmp_path / "work").mkdir()
    project = Project(tmp_path / "work", Home(tmp_path / "home"))
    project.shell(
        "git init -q && mkdir lib && echo a > train.py && echo b > lib/net.py && "
        "echo scratch > .gitignore && git add . && git commit -qm first"
    )
    run = git.run

    def counted(*arguments, **options):
        project.runs += 1
        return run(*arguments, **options)

    monkeypatch.setattr(git, "run", counted)
    return project


@pytest.mark.parametrize(
    ("action", "changed"),
    [
        ("echo z > train.py", True),
        ("cp -p train.py ../old && echo z > train.py && touch -r ../old train.py", True),
        ("rm lib/net.py", True),
        ("chmod +x train.py", True),
        ("echo c > lib/new.py", True),
        ("echo c > settings.yaml && git add settings.yaml", True),
        ("touch train.py", False),
        ("git commit -q --allow-empty -m second", False),
        ("echo z > train.py && git commit -qam second", False),
        ("git checkout -q --detach && git commit -q --allow-empty -m second", False),
        (
            "git update-ref HEAD $(git commit-tree -m other HEAD^{tree}) && git pack-refs --all",
            False,
        ),
    ],
)
def test_a_kept_answer_never_hides_an_edit_or_a_commit(project, action, changed):
    assert project.kept() == project.expected(changed=False)
    project.shell(action)
    assert project.revision() == project.expected(changed)


@pytest.mark.parametrize("action", ["echo a > train.py", "git commit -qam second", "git stash"])
def test_a_changed_tree_is_seen_to_become_unchanged(project, action):
    project.shell("echo z > train.py")
    assert project.kept() == project.expected(changed=True)
    project.shell(action)
    assert project.revision() == project.expected(changed=False)


def test_the_output_of_jobs_is_no_change_and_runs_no_git(project):
    project.kept()
    before = project.runs
    for number in range(20):
        project.shell(f"mkdir run{number} && touch slurm-{number}.out run{number}/model.pt")
        assert project.revision(f"run{number}") == project.expected(changed=False)
    assert project.runs == before


def test_an_old_answer_is_not_used(project, monkeypatch):
    project.kept()
    project.shell("mkdir new && touch new/model.py")
    monkeypatch.setattr(revisions, "KEPT_SECONDS", 0)
    assert project.revision().changed


def test_programs_in_an_ignored_folder_are_not_called_unchanged(project):
    project.shell("mkdir scratch && touch scratch/train.py")
    assert project.revision("scratch") == project.expected(changed=None)
    assert project.revision("lib") == project.expected(changed=False)


def test_a_tree_too_large_to_watch_is_not_called_unchanged_from_memory(project, monkeypatch):
    monkeypatch.setattr(revisions, "MAX_FILES_WATCHED", 2)
    assert project.revision() == project.expected(changed=False)
    assert project.kept() == project.expected(changed=None)


def test_a_linked_work_tree_has_its_own_commit(project):
    project.shell("git worktree add -q ../other")
    project.folder = project.folder.with_name("other")
    project.kept()
    project.shell("git update-ref HEAD $(git commit-tree -m other HEAD^{tree})")
    assert project.revision() == project.expected(changed=False)


def test_an_edit_in_a_submodule_is_a_change(project):
    project.shell(
        "git clone -q . ../library && git -c protocol.file.allow=always submodule add -q "
        '"$PWD/../library" library && git commit -qm second'
    )
    assert project.kept() == project.expected(changed=False)
    project.shell("echo z > library/train.py")
    assert project.revision().changed


def test_the_index_is_never_written(project):
    project.shell("touch -d tomorrow train.py")
    before = (project.folder / ".git/index").stat().st_ino
    assert project.revision() == project.expected(changed=False)
    assert (project.folder / ".git/index").stat().st_ino == before


def test_a_hooks_variables_do_not_lead_to_another_repository(project, monkeypatch):
    expected = project.expected(changed=False)
    monkeypatch.setenv("GIT_DIR", "/nowhere")
    assert project.revision() == expected


def test_there_is_none_until_the_first_commit(project):
    shutil.rmtree(project.folder / ".git")
    assert (project.revision(), project.runs) == (None, 0)
    project.shell("git init -q && git add .")
    assert project.kept() is None
    project.shell("git commit -qm first")
    assert project.revision() == project.expected(changed=False)


@pytest.mark.parametrize(
    "setting", [("PATH", "/nowhere"), ("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")]
)
def test_there_is_none_where_git_is_missing_or_refuses(project, monkeypatch, setting):
    monkeypatch.setenv(*setting)
    assert project.kept() is None


def test_a_slow_git_is_ended_and_the_commit_is_still_known(project):
    project.shell(
        "git config filter.slow.clean 'sleep 600' && touch -d tomorrow train.py && "
        "echo '*.py filter=slow' > .git/info/attributes"
    )
    assert project.revision() == project.expected(changed=None)


def test_a_damaged_cache_is_replaced(project):
    project.kept()
    with open(project.home.revisions, "wb") as cache:
        cache.write(b"\xc1")
    assert project.kept() == project.expected(changed=False)
