"""What all pages share. A page loads no external resource."""

import datetime
from pathlib import PurePath

from jinja2 import Environment, PackageLoader

from suffice._utils.files import FilePath
from suffice.rendering.blocks import Block, ItemList
from suffice.rendering.formatting import escape_control_characters

MODEL_DISCLAIMER = (
    "This is about the model. It does not say what causes what in the world, nor that the "
    "outcome is right or fair."
)
PROOF_DISCLAIMERS = (
    "A proof holds for the values above, and for no others.",
    "The same outcome can have other proofs, with other features. A feature that this one does "
    "without can still affect the score.",
)
TEMPLATES = Environment(loader=PackageLoader(__package__), autoescape=True, trim_blocks=True)


def describe_sources(model_path: FilePath | None, rows_path: FilePath | None) -> str:
    """Return the line under a page's title: the base names of its files, and today's date."""
    paths = {"Model": model_path, "Rows": rows_path}
    parts = [f"{label}: {PurePath(path).name}" for label, path in paths.items() if path]
    return escape_control_characters(" · ".join([*parts, f"Date: {datetime.date.today()}"]))


def render_disclaimers(*, has_proofs: bool) -> Block:
    """Render the list of what a page does not show."""
    proof_disclaimers = PROOF_DISCLAIMERS if has_proofs else ()
    return ItemList("Its limits:", [*proof_disclaimers, MODEL_DISCLAIMER])
