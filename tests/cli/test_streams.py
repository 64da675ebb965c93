import io
import os
import select
import shutil
import sys
from pathlib import Path

import pytest

from ldangram.cli import streams

TITLE, ESCAPED = "\x1b]0;x\x07\x9b\u202e", r"\x1b]0;x\x07\x9b\u202e"


def test_an_error_escapes_control_characters(refused):
    assert ESCAPED in refused("info", f"absent{TITLE}")


def test_warnings_and_progress_escape_control_characters(cli, models):
    Path(TITLE).write_text("words that no model knows\n" * 50)
    warned = cli("perplexity", models["baseline"], TITLE).err
    said = cli("vocab", TITLE, "-o", f"out{TITLE}").err
    assert "warning: " in warned
    assert ESCAPED in warned and ESCAPED in said
    assert "\x1b" not in warned + said


def test_tables_and_verdicts_escape_control_characters(cli, models):
    shutil.copytree(models["baseline"], TITLE)
    assert cli("verify", TITLE).out == f"{ESCAPED} is sound\n"
    assert cli("mix", TITLE, TITLE, "--weights", "0.5,0.5", "-o", "mixed").out.startswith(ESCAPED)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_data_on_stdout_is_escaped_only_for_a_terminal(monkeypatch, is_terminal):
    out, err = io.StringIO(), io.StringIO()
    out.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stdout", out)
    monkeypatch.setattr(sys, "stderr", err)
    streams.prepare()
    print(f"a\t{TITLE}")
    sys.stderr.writelines(["\rbar 1%", "\x1b[A", "a\rb\x1b[A"])
    assert out.getvalue() == f"a\t{ESCAPED if is_terminal else TITLE}\n"
    assert err.getvalue() == "\rbar 1%\x1b[A" + r"a\rb\x1b[A"


def test_a_closed_pipe_is_seen_where_poll_needs_an_event(monkeypatch):
    real_poll = select.poll

    class PollOfMacOS:
        """It ignores a file that is registered for no event."""

        def __init__(self):
            self.real = real_poll()
            self.poll = self.real.poll

        def register(self, file, events):
            if events:
                self.real.register(file, events)

    monkeypatch.setattr(select, "poll", PollOfMacOS)
    reading, writing = os.pipe()
    with os.fdopen(writing, "w") as out, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", out)
        assert not streams.stdout_is_closed()
        os.close(reading)
        assert streams.stdout_is_closed()
