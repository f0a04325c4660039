import logging

from evoshard.progress import Listener


def test_a_notice_is_shown_once_also_when_prefects_log_is_silenced(monkeypatch, capsys):
    for level in (logging.CRITICAL, logging.INFO):
        handler = logging.StreamHandler()
        handler.setLevel(level)
        monkeypatch.setattr(logging.root, "handlers", [handler])
        Listener().notice("The run is paused.")
        assert capsys.readouterr().err == "The run is paused.\n"
