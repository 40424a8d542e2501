"""The manual's examples run, page by page, and its page of codes is complete."""

import ast
import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from graphdsl_cli.main import main

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(?P<language>\w+)(?P<info>.*)\n(?P<body>(?s:.*?))^```$", re.MULTILINE)
WITH_EXAMPLES = [page for page in PAGES if re.search(r"^```(python|console|yaml\n# \S+\.yaml)", page.read_text(), re.M)]


def graphdsl(*arguments, status=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, f"graphdsl {' '.join(arguments)}\n{result.output}"
    return result.output


def run_console(body, status):
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", body, re.MULTILINE):
        if command.startswith("graphdsl"):
            output = graphdsl(*shlex.split(command, comments=True)[1:], status=status)
            assert not status or shown.strip() in output


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, info, body in FENCE.findall(page.read_text()):
        spec = re.match(r"# (\S+\.yaml)\n", body) if language == "yaml" else None
        if file := re.search(r'title="(.+?)"', info) or spec:
            Path(file[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(file[1]).write_text(body)
            if file is spec:
                graphdsl("check", file[1])
        elif language == "python":
            exec(compile(body, page.name, "exec"), namespace)
        elif language == "console":
            run_console(body, status=int("fails" in info))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", FENCE.sub("", page.read_text()))
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_code_is_explained():
    sources = [path.read_text() for folder in ("graphdsl", "cli") for path in (ROOT / folder).rglob("*.py")]
    nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
    calls = [
        node for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("error", "warning")
    ]
    raised = {call.args[0].value for call in calls if isinstance(call.args[0], ast.Constant)}
    texts = {node.value for node in nodes if isinstance(node, ast.Constant)}
    explained = set(re.findall(r"^\| `([a-z-]+)` \|", (ROOT / "docs/diagnostics.md").read_text(), re.MULTILINE))
    assert raised - explained == set()
    assert explained - texts == set()
