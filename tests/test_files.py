import errno
import os
import stat
import subprocess
import sys

import pytest

from gemini_ref import InvalidRequest
from gemini_ref._files import append_line, check_writable, lock, write_atomically

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs FIFOs and permissions")


def permissions(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_new_file_is_private_and_an_old_one_keeps_its_permissions_and_links(tmp_path):
    file, link = tmp_path / "file", tmp_path / "link"
    write_atomically(file, "é\ud800")
    assert (file.read_bytes(), permissions(file)) == (b"\xc3\xa9\\ud800\n", 0o600)
    file.chmod(0o640)
    link.symlink_to(file)
    write_atomically(link, b"\xff")
    append_line(link, "more")
    assert (file.read_bytes(), permissions(file)) == (b"\xffmore\n", 0o640)
    assert link.is_symlink() and sorted(os.listdir(tmp_path)) == ["file", "link"]


def test_a_file_that_is_not_private_gets_the_usual_permissions(tmp_path):
    (tmp_path / "usual").touch()
    write_atomically(tmp_path / "ours", b"", private=False)
    assert permissions(tmp_path / "ours") == permissions(tmp_path / "usual")


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("fifo", "not a regular file"),
        ("link", "not a regular file"),
        ("folder", "not a regular file"),
        ("read-only", "it is read-only"),
        ("missing/file", "folder does not exist"),
        ("missing/", "not the name of a file"),
        ("read-only/file", "Not a directory"),
    ],
)
def test_what_may_not_be_replaced_is_refused_and_left_alone(tmp_path, monkeypatch, name, said):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("fifo")
    os.symlink("fifo", "link")
    os.mkdir("folder")
    os.close(os.open("read-only", os.O_CREAT, 0o444))
    before = {entry: os.lstat(entry)[:2] for entry in os.listdir()}
    for attempt in (
        lambda: check_writable(name),
        lambda: write_atomically(name, "new"),
        lambda: append_line(name, "new"),
        lambda: lock(name).__enter__(),
    ):
        with pytest.raises(InvalidRequest, match=said):
            attempt()
    assert {entry: os.lstat(entry)[:2] for entry in os.listdir()} == before


@pytest.mark.parametrize("step", ["open", "fsync", "chmod", "replace"])
@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "Full"), KeyboardInterrupt()])
def test_a_fault_at_any_step_leaves_the_old_content(tmp_path, monkeypatch, step, fault):
    def fail(*arguments):
        raise fault

    file = tmp_path / "file"
    file.write_text("old")
    with monkeypatch.context() as patch, pytest.raises(type(fault)) as caught:
        patch.setattr(os, step, fail)
        write_atomically(file, "new")
    assert (file.read_text(), os.listdir(tmp_path)) == ("old", ["file"])
    assert not isinstance(fault, OSError) or caught.value.filename == str(file)


def test_a_lock_outlasts_saving_covers_links_and_is_freed_by_a_kill(tmp_path):
    file, link = tmp_path / "file", tmp_path / "link"
    link.symlink_to(file)
    program = """
import sys
from gemini_ref._files import lock, write_atomically
with lock(sys.argv[1]):
    write_atomically(sys.argv[1], "theirs")
    print(flush=True)
    input()
"""
    command = [sys.executable, "-c", program, file]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        for path in (file, link):
            with pytest.raises(InvalidRequest, match="in use by another process"), lock(path):
                pass
        holder.kill()
    with lock(file):
        assert file.read_text() == "theirs\n"
    assert sorted(os.listdir(tmp_path)) == ["file", "link"]
