import os
import tty

import pytest

from headway import Step


@pytest.mark.parametrize("is_raw", [False, True])
def test_a_terminal_that_hangs_up_has_not_ended_its_input(is_raw):
    master, slave = os.openpty()
    if is_raw:
        tty.setraw(slave)
    os.close(master)

    with pytest.raises(OSError, match="Input/output"):
        Step.read_input(slave)
    os.close(slave)


def test_ctrl_d_and_the_end_of_a_pipe_are_ends():
    master, slave = os.openpty()
    reader, writer = os.pipe()
    os.write(master, b"\x04")
    os.close(writer)

    assert (Step.read_input(slave), Step.read_input(reader)) == (b"", b"")
    for descriptor in (master, slave, reader):
        os.close(descriptor)
