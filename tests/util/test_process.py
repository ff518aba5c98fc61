"""What a command leaves behind."""

import os
import sys
import time

import psutil
import pytest

from judgment_graph._util import effects
from judgment_graph._util.process import run_command

FLOOD = """
import os, sys
ready, told = os.pipe()
if os.fork():
    os.read(ready, 1)
    sys.exit()
os.setsid()
log = open("log", "wb", 0)
open("pid", "w").write(str(os.getpid()))
os.write(told, b".")
while True:
    os.write(1, b"x" * 65536)
    log.write(b".")
"""


@pytest.mark.skipif(os.name != "posix", reason="it forks")
def test_a_daemon_that_floods_the_pipe_is_read_at_a_trickle(tmp_path):
    try:
        with effects.watching() as work:
            finished = effects.run(run_command([sys.executable, "-c", FLOOD], str(tmp_path), 30))
        before = (tmp_path / "log").stat().st_size
        time.sleep(0.3)
        assert (tmp_path / "log").stat().st_size - before < 20
        assert (finished.exit_code, work.running()) == (0, [])
    finally:
        psutil.Process(int((tmp_path / "pid").read_text())).kill()
