import os
import signal
import stat
import subprocess
import sys

import pytest

import forest
from tests.support import ROOT

SAVE_ON_A_SMALL_DISK = """
import resource, signal, sys, forest
model = forest.load(sys.argv[1])
model.predict([[0.0] * 5])
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
model.save(sys.argv[1])
"""


@pytest.mark.parametrize(
    ("reaction", "status"), [("SIG_IGN", 1), ("SIG_DFL", -signal.SIGXFSZ)]
)
def test_a_full_disk_or_a_kill_leaves_the_old_file_whole(path, reaction, status):
    before = path.read_bytes()
    command = [sys.executable, "-c", SAVE_ON_A_SMALL_DISK, path, reaction]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, check=False)
    assert done.returncode == status
    assert path.read_bytes() == before
    if status == 1:
        assert b"File too large" in done.stderr
        assert list(path.parent.iterdir()) == [path]


def test_links_and_permissions_survive(path, tmp_path):
    link, before = tmp_path / "current.forest", path.stat().st_ino
    link.symlink_to(path)
    path.chmod(0o640)
    forest.load(link).save(link)
    assert link.is_symlink()
    assert path.stat().st_ino != before
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_a_pipe_is_written_to_and_not_replaced(path, tmp_path):
    pipe, copy = tmp_path / "pipe", tmp_path / "copy"
    os.mkfifo(pipe)
    with subprocess.Popen(["cp", pipe, copy]):
        forest.load(path).save(pipe)
    assert pipe.is_fifo()
    assert copy.read_bytes() == path.read_bytes()


def test_a_bad_path_is_named(path, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent/model\.forest"):
        forest.load(path).save(tmp_path / "absent" / "model.forest")
    with pytest.raises(IsADirectoryError):
        forest.load(path).save(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"absent\.forest"):
        forest.load(tmp_path / "absent.forest")
