"""The examples in the docs run, and the docs' links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "benchmarks/README.md"]


def blocks(language):
    return [
        block
        for page in PAGES
        for block in re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    ]


def ferroflow(*words, check):
    return subprocess.run(
        [sys.executable, "-m", "ferroflow", *words], cwd=ROOT, text=True, capture_output=True, check=check
    )


# The others need a server, or the reader's own model.
@pytest.mark.parametrize(
    "block", [block for block in blocks("python") if not re.search(r'Client\(|"model"', block)]
)
def test_python_runs_and_prints_what_it_says(block):
    done = subprocess.run([sys.executable, "-c", block], cwd=ROOT, text=True, capture_output=True, check=True)
    assert all(claim in done.stdout for claim in re.findall(r"print\(.*\)  # (.*)", block))


@pytest.mark.parametrize(
    "line", re.findall(r"^ferroflow ((?:show|run|bench) examples/.*)", "".join(blocks("sh")), re.MULTILINE)
)
def test_commands_run(line):
    assert ferroflow(*shlex.split(line, comments=True), check=True).stdout


def test_rust_is_the_example_that_is_built_and_run():
    assert blocks("rust") == [(ROOT / "crates/ferroflow/examples/colours.rs").read_text()]


def test_the_package_has_the_commands():
    assert "quantize" in ferroflow("completions", "bash", check=True).stdout
    assert [ferroflow(*words, check=False).returncode for words in (["show", "absent"], ["absent"])] == [1, 2]
    server = subprocess.check_output([Path(sys.executable).with_name("tensorflow_model_server"), "--version"])
    assert server.startswith(b"TensorFlow ModelServer")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(`+).*?\1", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], (
            f"{file}#{anchor}"
        )
