import contextlib
import errno
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from gemini_ref import InvalidRequest
from gemini_ref._files import append_line, check_writable, lock, write_atomically

WINDOWS = sys.platform == "win32"
posix = pytest.mark.skipif(WINDOWS, reason="needs FIFOs, links or POSIX permissions")
windows = pytest.mark.skipif(not WINDOWS, reason="only Windows keeps an open file from others")


def permissions(path):
    return stat.S_IMODE(path.stat().st_mode)


@posix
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


def test_a_file_holds_exactly_what_was_saved(tmp_path):
    file = tmp_path / "file é"
    write_atomically(file, "old")
    write_atomically(file, iter([b"a\n", b"\x1a\r\n"]))
    append_line(file, "é\nb")
    assert file.read_bytes() == b"a\n\x1a\r\n\xc3\xa9\nb\n"
    assert os.listdir(tmp_path) == ["file é"]


def test_content_that_fails_halfway_leaves_the_old(tmp_path):
    write_atomically(tmp_path / "file", "old")
    with pytest.raises(ZeroDivisionError):
        write_atomically(tmp_path / "file", (b"%d" % (1 // n) for n in (1, 0)))
    assert (tmp_path / "file").read_text() == "old\n" and os.listdir(tmp_path) == ["file"]


def test_all_of_the_content_is_on_the_disk_before_it_replaces_the_old(tmp_path, monkeypatch):
    synced, file = [], tmp_path / "file"
    file.write_text("old")
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced.append((os.fstat(fd).st_size, file.read_text()))
    )
    write_atomically(file, b"12345")
    assert synced == [(5, "old")]


def test_a_file_that_is_being_read_for_a_moment_is_replaced(tmp_path, monkeypatch):
    def replace_and_then_let_go(*names):
        try:
            replace(*names)
        finally:
            reader.close()

    replace, file = os.replace, tmp_path / "file"
    file.write_text("old")
    monkeypatch.setattr(os, "replace", replace_and_then_let_go)
    with open(file) as reader:
        write_atomically(file, "new")
    assert file.read_text() == "new\n"


@windows
def test_a_file_that_another_program_keeps_to_itself_is_refused_early(tmp_path):
    import _winapi

    file = tmp_path / "open.csv"
    file.write_text("old")
    shared_with_nobody = (_winapi.GENERIC_READ, 0, 0, _winapi.OPEN_EXISTING, 0, 0)
    handle = _winapi.CreateFile(str(file), *shared_with_nobody)
    with pytest.raises(InvalidRequest, match="open in another program"):
        check_writable(file)
    _winapi.CloseHandle(handle)
    check_writable(file)


def test_a_file_that_is_not_private_gets_the_usual_permissions(tmp_path):
    (tmp_path / "usual").touch()
    write_atomically(tmp_path / "ours", b"", private=False)
    assert permissions(tmp_path / "ours") == permissions(tmp_path / "usual")


@pytest.mark.parametrize(
    ("name", "said"),
    [
        pytest.param("fifo", "not a regular file", marks=posix),
        pytest.param("link", "not a regular file", marks=posix),
        ("folder", "not a regular file"),
        ("read-only", "it is read-only"),
        ("missing/file", "folder does not exist"),
        ("missing/", "not the name of a file"),
        ("read-only/file", "Not a directory|folder does not exist"),
    ],
)
def test_what_may_not_be_replaced_is_refused_and_left_alone(tmp_path, monkeypatch, name, said):
    monkeypatch.chdir(tmp_path)
    if not WINDOWS:
        os.mkfifo("fifo")
        os.symlink("fifo", "link")
    os.mkdir("folder")
    os.close(os.open("read-only", os.O_CREAT, 0o555))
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


@pytest.mark.parametrize("name", ["file", pytest.param("link", marks=posix)])
def test_a_lock_outlasts_saving_covers_links_and_is_freed_by_a_kill(tmp_path, name):
    file = tmp_path / "file"
    if name == "link":
        (tmp_path / name).symlink_to(file)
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
        with pytest.raises(InvalidRequest, match="in use by another"), lock(tmp_path / name):
            pass
        holder.kill()
    with lock(file):
        assert file.read_text() == "theirs\n"
    assert set(os.listdir(tmp_path)) == {"file", name}


def test_of_many_who_want_a_lock_one_holds_it_and_no_marker_is_left(tmp_path):
    holders, most = [], []

    def contend():
        for _ in range(100):
            with contextlib.suppress(InvalidRequest), lock(tmp_path / "file"):
                holders.append(None)
                os.stat(tmp_path)  # This lets the other threads run.
                most.append(len(holders))
                holders.pop()

    with ThreadPoolExecutor(4) as pool:
        for future in [pool.submit(contend) for _ in range(4)]:
            future.result(60)
    with lock(tmp_path / "file"):
        assert set(most) == {1}
    assert not os.listdir(tmp_path)


@posix
def test_a_lock_holds_though_its_marker_was_just_removed_and_leaves_nothing_open(
    tmp_path, monkeypatch
):
    def open_as_the_last_holder_leaves(marker, *arguments):
        handles.append(usual_open(marker, *arguments))
        if len(handles) == 1:
            os.remove(marker)
        return handles[-1]

    handles, usual_open, file = [], os.open, tmp_path / "file"
    monkeypatch.setattr(os, "open", open_as_the_last_holder_leaves)
    with lock(file), pytest.raises(InvalidRequest, match="in use"), lock(file):
        pass
    for handle in handles:
        with pytest.raises(OSError, match="Bad file descriptor"):
            os.fstat(handle)
