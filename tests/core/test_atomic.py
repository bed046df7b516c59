import errno
import os
import stat

import pytest

from jaxsid.core.atomic import check_writable, write_atomically
from jaxsid.core.errors import InputError


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "model.json"
    path.write_bytes(b"old")
    return path


def write(path):
    with write_atomically(path) as file:
        file.write(b"new")


def test_the_old_file_stays_until_the_block_ends(old):
    with write_atomically(old) as file:
        file.write(b"new")
        file.flush()
        assert old.read_bytes() == b"old"  # what a kill at this moment would leave
    assert old.read_bytes() == b"new"
    assert list(old.parent.iterdir()) == [old]


def test_a_full_disk_keeps_the_old_file(old, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match=r"model\.json: No space left"):
        write(old)
    assert old.read_bytes() == b"old"
    assert list(old.parent.iterdir()) == [old]


def test_an_interrupt_keeps_the_old_file(old):
    with pytest.raises(KeyboardInterrupt), write_atomically(old):
        raise KeyboardInterrupt
    assert old.read_bytes() == b"old"
    assert list(old.parent.iterdir()) == [old]


def test_links_and_permissions_survive(old):
    old.chmod(0o640)
    link = old.with_name("latest.json")
    link.symlink_to(old)
    write(link)
    assert link.is_symlink()
    assert old.read_bytes() == b"new"
    assert stat.S_IMODE(old.stat().st_mode) == 0o640


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may give a file away")
def test_owner_and_group_survive(old):
    os.chown(old, 1234, 4321)
    old.chmod(0o600)
    write(old)
    assert (old.stat().st_uid, old.stat().st_gid, old.read_bytes()) == (1234, 4321, b"new")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may give a file away")
def test_a_group_that_cannot_be_kept_passes_no_rights_on(old, monkeypatch):
    def forbidden(*_):
        raise PermissionError

    os.chown(old, -1, 4321)
    old.chmod(0o660)
    monkeypatch.setattr(os, "chown", forbidden)
    write(old)
    assert (stat.S_IMODE(old.stat().st_mode), old.read_bytes()) == (0o600, b"new")


def test_a_new_file_follows_the_umask(tmp_path):
    before = os.umask(0o027)
    try:
        write(tmp_path / "new")
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "new").stat().st_mode) == 0o640


def test_a_pipe_is_written_into(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    check_writable(pipe)
    write(pipe)
    assert os.read(reader, 10) == b"new"
    os.close(reader)
    assert pipe.is_fifo()


def test_redirected_standard_output_is_written_into(capfd):
    write("/dev/stdout")
    assert capfd.readouterr().out == "new"


@pytest.mark.parametrize("make_link", [os.symlink, os.link])
def test_an_input_is_refused_as_output(old, make_link):
    other = old.with_name("other")
    make_link(old, other)
    with pytest.raises(InputError, match="overwrite the input"):
        check_writable(other, [old])


def test_unwritable_outputs_are_found_early(old, monkeypatch):
    check_writable(old, [old.with_name("absent")])
    check_writable(old.with_name("new"), [old])
    assert list(old.parent.iterdir()) == [old]
    with pytest.raises(InputError, match="no folder"):
        check_writable(old.parent / "absent" / "new")
    for folder in (old.parent, f"{old.parent}/absent/"):
        with pytest.raises(InputError, match="names a folder"):
            check_writable(folder)
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # root may write anything
    with pytest.raises(InputError, match="read-only"):
        check_writable(old)
