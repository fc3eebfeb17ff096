"""The fixtures of the readers' tests, which read files through the command line."""

from tests.support.cli import model_directory, run_command

__all__ = ["model_directory", "run_command"]
