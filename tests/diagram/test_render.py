import json
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pygraphviz
import pytest
from click.testing import CliRunner
from PIL import Image

import graphdsl
from graphdsl.diagram.dot import PALETTE, lay_out
from graphdsl.language import bundled_specs
from graphdsl_cli.main import main

SVG = "{http://www.w3.org/2000/svg}"
IMAGES = Path(__file__).parents[2] / "docs" / "images"


def words(svg, kind):
    """The text of each `node`, `edge` or `cluster`, sorted. No font changes it."""
    groups = (group for group in ElementTree.fromstring(svg).iter(f"{SVG}g") if group.get("class") == kind)
    return sorted(" ".join(" ".join(text.text for text in group.iter(f"{SVG}text")).split()) for group in groups)


def render(*arguments):
    return CliRunner().invoke(main, ["render", *map(str, arguments)], catch_exceptions=False)


def long_chain(length):
    layers = {f"n{at + 1}": {"from": f"n{at}", "apply": "ReLU"} for at in range(length)}
    return graphdsl.load({"inputs": {"n0": {"shape": [4]}}, "layers": layers, "outputs": {"y": {"from": f"n{length}"}}})


@pytest.mark.parametrize("name", bundled_specs())
def test_every_bundled_spec_is_drawn_with_its_inputs_and_outputs(name):
    spec = graphdsl.load(name)
    titles = {box.split()[0] for box in words(spec._repr_svg_(), "node") if box}
    assert {node.name for node in (*spec.definition.graph.inputs, *spec.definition.graph.outputs)} <= titles


def test_the_command_is_quiet_and_light_and_needs_no_system_graphviz(tmp_path):
    program = "import sys\nfrom graphdsl_cli.main import main\ntry: main()\nfinally: print(*sys.modules)"
    command = [sys.executable, "-c", program, "render", "houses"]
    finished = subprocess.run(command, cwd=tmp_path, env={"PATH": ""}, capture_output=True, text=True, check=True)
    said, modules = finished.stdout.splitlines()
    assert (said, finished.stderr) == ("wrote houses.svg", "")
    assert not {"keras", "tensorflow", "numpy", "pandas"} & set(modules.split())
    picture = (tmp_path / "houses.svg").read_bytes()
    assert "Dense 16, relu 65,552 params" in words(picture, "node")
    assert "64\N{MULTIPLICATION SIGN}64\N{MULTIPLICATION SIGN}3" in words(picture, "edge")
    assert words(picture, "cluster") == ["cnn", "mlp"]


@pytest.mark.parametrize("name", ["houses", "resnet50"])
def test_the_pictures_in_the_docs_are_current(name):
    kept, fresh = (IMAGES / f"{name}.svg").read_bytes(), graphdsl.load(name)._repr_svg_().encode()
    remedy = f"run: graphdsl render {name} -o docs/images/{name}.svg"
    for kind in ("graph", "node", "edge", "cluster"):
        assert sorted(" ".join(words(kept, kind)).split()) == sorted(" ".join(words(fresh, kind)).split()), remedy
    assert set(re.findall(rb"#[0-9a-f]{6}", kept)) == set(re.findall(rb"#[0-9a-f]{6}", fresh)), remedy


def test_the_suffix_chooses_the_format_and_direction_the_shape(tmp_path):
    for name in ("a.PNG", "new/a.pdf", "a.dot"):
        result = render("mlp", "-o", tmp_path / name, "--json")
        assert json.loads(result.stdout) == {"path": str(tmp_path / name), "diagnostics": []}
    render("mlp", "-o", tmp_path / "right.png", "--direction", "right")
    with Image.open(tmp_path / "a.PNG") as down, Image.open(tmp_path / "right.png") as right:
        assert down.height > down.width
        assert right.width > right.height
        assert down.convert("RGBA").getpixel((1, 1)) == (255, 255, 255, 255)
    assert (tmp_path / "new/a.pdf").read_bytes().startswith(b"%PDF")
    assert len(pygraphviz.AGraph(tmp_path / "a.dot").edges()) == 4


def test_set_and_depth_reach_the_picture(tmp_path):
    render("transformer", "-o", tmp_path / "a.svg", "--set", "params.depth=5", "--depth", "0")
    assert "encoder \N{MULTIPLICATION SIGN} 5 63,520 params in all" in words((tmp_path / "a.svg").read_bytes(), "node")


@pytest.mark.parametrize("text", ['</td><img src="x"/>', "a &amp; b &lt;", r"\N \G \n end\\", '"]; x [', "année 名前"])
def test_users_text_stays_text(text):
    inputs = {"x": {"read": {"number": [text]}}}
    picture = graphdsl.load(
        {"name": "<i>&", "inputs": inputs, "outputs": {"y": {"from": "x", "apply": "ReLU"}}}
    )._repr_svg_()
    assert words(picture, "node") == ["ReLU", f"x number {text}", "y"]
    assert words(picture, "graph")[0].startswith("<i>& ")


def test_an_unknown_suffix_is_a_wrong_call(tmp_path):
    result = render("mlp", "-o", tmp_path / "mlp.yaml")
    assert result.exit_code == 2
    assert "must end in one of .svg, .png, .pdf, .dot" in result.stderr
    with pytest.raises(ValueError, match="direction is `down` or `right`, not `LR`"):
        graphdsl.load("mlp").render(tmp_path / "a.svg", direction="LR")
    assert not list(tmp_path.iterdir())


def test_a_faulty_spec_is_reported_and_the_last_picture_kept(tmp_path):
    (tmp_path / "bad.yaml").write_text("inputs: {x: {shape: [4]}}\noutputs: {y: {from: x, apply: {Dens: 1}}}\n")
    (tmp_path / "a.svg").write_text("kept")
    result = render(tmp_path / "bad.yaml", "-o", tmp_path / "a.svg")
    assert result.exit_code == 1
    assert "did you mean `Dense`?" in result.stderr
    assert (tmp_path / "a.svg").read_text() == "kept"


def test_a_huge_graph_is_refused_except_as_dot(tmp_path):
    spec = long_chain(5000)
    with pytest.raises(graphdsl.SpecError, match=r"diagram-too-large.* 5,001 rows in all, and the limit is 5,000"):
        spec.render(tmp_path / "a.svg")
    assert spec.render(tmp_path / "a.dot").read_text().count("ReLU") == 5000
    assert ElementTree.fromstring(spec._repr_svg_())[0].text.startswith("Not drawn: the diagram's arrows")


def test_a_long_png_stays_within_what_viewers_open(tmp_path):
    with Image.open(long_chain(300).render(tmp_path / "a.png")) as picture:
        assert 25_000 < picture.height <= 30_000


@pytest.mark.parametrize(
    ("source", "seconds", "message"),
    [("digraph {", 60, "diagram-failed.*Invalid Input"), ("digraph {}", 1e-3, "diagram-too-large.*in 0.001 seconds")],
)
def test_a_failure_of_graphviz_is_a_diagnostic(source, seconds, message):
    with pytest.raises(graphdsl.SpecError, match=message):
        lay_out(source, "svg", seconds)


@pytest.mark.parametrize("kind", PALETTE)
def test_text_stands_out_from_its_box_in_grey_too(kind):
    def luminance(colour):
        channels = [int(colour[at : at + 2], 16) / 255 for at in (1, 3, 5)]
        return 0.05 + sum(
            share * channel**2.2 for share, channel in zip((0.2126, 0.7152, 0.0722), channels, strict=True)
        )

    colours = PALETTE[kind]
    for text in (colours.text, colours.soft_text):
        darker, lighter = sorted([luminance(text), luminance(colours.fill)])
        assert lighter / darker >= 4.5  # WCAG's least contrast for small text
