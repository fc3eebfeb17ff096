"""The fixtures of the command-line tests."""

from tests.support.cli import model_directory, run_command

__all__ = ["model_directory", "run_command"]
