"""The examples of the manual and of the docstrings run, and print the output that they show."""

import contextlib
import doctest
import functools
import importlib
import inspect
import re
import runpy
import shlex
import shutil
from annotationlib import Format
from pathlib import Path

import pytest
from typer.testing import CliRunner

import suffice
from suffice.cli.app import app

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(
    r"```(python|sh(?=\nsuffice ))\n(.*?)```\n(?:\n```text\n(.*?)```)?", flags=re.DOTALL
)
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLE_PAGES = [page for page in PAGES if EXAMPLE.search(page.read_text())]
PUBLIC_DATA_WRITERS = {  # the functions of `examples/make.py`, by a file that each writes
    "mslr.txt": "write_mslr_example",
    "income.skops": "write_adult_example",
    "loans.csv": "write_credit_example",
}
PUBLIC_DATA_FILE = re.compile("|".join(map(re.escape, PUBLIC_DATA_WRITERS)))
DOCTEST_MODULES = [
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)
    for path in sorted(ROOT.glob("src/**/*.py"))
    if ">>> " in path.read_text()
]


@pytest.fixture(scope="module")
def copy_example_files(tmp_path_factory):
    """Return a function that copies the files of a function of `make.py`, which it calls once."""

    @functools.cache
    def write_files(function_name, *arguments):
        function = runpy.run_path(str(ROOT / "examples" / "make.py"))[function_name]
        with contextlib.chdir(tmp_path_factory.mktemp("examples")):
            function(*arguments)
            return Path.cwd()

    def copy_files(function_name, *arguments):
        shutil.copytree(write_files(function_name, *arguments), Path.cwd(), dirs_exist_ok=True)

    return copy_files


def run_commands(script, *, expect_failure):
    """Run each `suffice` command of `script` in this process, and return all their output."""
    output = ""
    for line in script.replace("\\\n", " ").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        assert program == "suffice", line
        output_path = None
        if arguments[-2:-1] == [">"]:
            *arguments, _, output_path = arguments
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert bool(result.exit_code) == expect_failure, result.output
        if output_path:
            Path(output_path).write_text(result.stdout)
        output += result.stderr if output_path else result.output
    return output


def is_output_documented(output, expected):
    """Return whether `output` matches `expected`, in which "..." stands for any text."""
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return not expected or doctest.OutputChecker().check_output(expected, output, flags)


def mark_page(page):
    """Return `page` as a parameter. It is slow if it has commands or needs public data."""
    text = page.read_text()
    is_slow = "```sh\nsuffice " in text or PUBLIC_DATA_FILE.search(text)
    return pytest.param(page, id=page.name, marks=[pytest.mark.slow] if is_slow else [])


@pytest.mark.parametrize("page", [mark_page(page) for page in EXAMPLE_PAGES])
def test_page_examples_print_documented_output(
    page, capsys, copy_example_files, request, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    copy_example_files("write_examples")
    namespace = {}
    for language, code, expected in EXAMPLE.findall(page.read_text()):
        for name in PUBLIC_DATA_FILE.findall(code):  # Without the data, the rest is skipped.
            copy_example_files(PUBLIC_DATA_WRITERS[name], request.getfixturevalue("shared_data"))
        if language == "python":
            exec(code, namespace)
            output = capsys.readouterr().out
            assert is_output_documented(output, expected), output
        else:
            expect_failure = bool(re.search("Error:|does not hold", expected))
            output = run_commands(code, expect_failure=expect_failure)
            assert is_output_documented(output, expected and f"...{expected}"), output


def test_page_links_resolve():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^#)]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
                anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in anchors, (page, path, anchor)


@pytest.mark.parametrize("module_name", DOCTEST_MODULES)
def test_docstring_examples_print_documented_output(module_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(importlib.import_module(module_name))
    assert results.attempted > 0
    assert results.failed == 0


@pytest.mark.parametrize("name", suffice.__all__)
def test_public_name_is_in_reference(name):
    reference = "".join(page.read_text() for page in ROOT.glob("docs/reference/*.md"))
    assert f"::: suffice.{name}\n" in reference


def list_public_functions():
    """Return the exported functions, and the public methods of the exported classes."""
    exports = [getattr(suffice, name) for name in suffice.__all__]
    functions = [export for export in exports if inspect.isfunction(export)]
    for cls in filter(inspect.isclass, exports):
        for name, method in inspect.getmembers(cls, callable):
            module_name = getattr(method, "__module__", None) or ""
            if not name.startswith("_") and module_name.startswith("suffice"):
                functions.append(method)
    return list(dict.fromkeys(functions))


@pytest.mark.parametrize("function", list_public_functions(), ids=lambda f: f.__qualname__)
def test_public_function_documents_parameters_and_result(function):
    docstring = inspect.getdoc(function)
    signature = inspect.signature(function, annotation_format=Format.STRING)
    entries = re.findall(r"(?m)^\**(\w+(?:, \w+)*)(?: :.*)?\n    \S", docstring)
    documented = {name for entry in entries for name in entry.split(", ")}
    assert set(signature.parameters) - {"self", "cls"} <= documented
    assert signature.return_annotation == "None" or "Returns\n-------" in docstring
