"""Imports go one way. `docs/architecture.md` shows the layers."""

import re

import pytest
from harness import imports
from harness.build import ROOT

CRATES = {
    "library": "injection/src/lib.rs",
    "collector": "collector/src/lib.rs",
    "command": "src/main.rs",
}
ARCHITECTURE = (ROOT / "docs" / "architecture.md").read_text()
SOURCES = ["injection/src", "collector/src", "src", "cupti-sys/src", "python/kerntally"]


def graph_of(source):
    return (imports.of_python if source.startswith("python") else imports.of_rust)(ROOT / source)


def upward_imports(graph, layers):
    """The imports that do not go to an earlier layer. Each node must be in one."""
    level = {name: index for index, layer in enumerate(layers) for name in layer}
    assert sorted(level) == sorted(graph)
    return [(name, it) for name in graph for it in sorted(graph[name]) if level[it] >= level[name]]


def stray_circles(graph):
    """Those that are not just a module and its own children."""
    return [it for it in imports.circles(graph) if any(child[:-1] != it[0] for child in it[1:])]


def layers_in(root):
    paragraphs = (ROOT / root).read_text().split("\n\n")
    return list(filter(None, (re.findall(r"^(?:pub )?mod (\w+);", it, re.M) for it in paragraphs)))


@pytest.mark.parametrize("crate", CRATES)
def test_the_manual_shows_the_same_layers(crate):
    table = ARCHITECTURE.split(f"### The {crate}\n\n")[1].split("\n\n")[0].splitlines()[2:]

    assert [re.findall(r"`(\w+)`", row.split("|")[2]) for row in table] == layers_in(CRATES[crate])


def test_the_files_that_the_manual_names_exist():
    named = set(re.findall(r"`((?!(?:target|dist|bin|lib|newest)/)[\w-]+/[\w./-]*)`", ARCHITECTURE))

    assert len(named) > 40
    assert [it for it in named if not (ROOT / it).exists()] == []


@pytest.mark.parametrize("root", CRATES.values())
def test_a_top_level_module_imports_only_from_the_layers_listed_before_its_own(root):
    layers = layers_in(root)
    graph = imports.between_children(imports.of_rust((ROOT / root).parent), ())

    assert upward_imports(graph, layers) == []


def test_a_folder_of_the_benchmarks_imports_only_from_those_listed_before_it():
    listed = (ROOT / "python/kerntally/_bench/__init__.py").read_text()
    layers = [it.split(", ") for it in re.findall(r"^\d+\. (.*?):", listed, re.M)]
    graph = imports.between_children(graph_of("python/kerntally"), ("_bench",))

    assert upward_imports(graph, layers) == []


@pytest.mark.parametrize("source", SOURCES)
def test_the_parts_of_a_folder_do_not_import_each_other(source):
    graph = graph_of(source)

    assert [it for at in graph for it in imports.circles(imports.between_children(graph, at))] == []


@pytest.mark.parametrize("source", SOURCES)
def test_files_form_no_circle_but_a_module_with_its_own_children(source):
    assert stray_circles(graph_of(source)) == []


def test_a_circle_is_found_through_groups_aliases_and_re_exports(tmp_path):
    files = {
        "lib.rs": "mod a;\nmod b;\nmod c;",
        "a/mod.rs": "mod inner;\npub use inner::{Thing as Renamed};",
        "a/inner.rs": "pub struct Thing;\nfn f() { crate::b::g(); }",
        "b.rs": "use crate::{a::{self}, c};\nuse std::fmt;\npub fn g(_: a::Renamed) {}",
        "c.rs": '// crate::b::g\nconst T: &str = "crate::b::g";',
    }
    (tmp_path / "a").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    graph = imports.of_rust(tmp_path)
    top = imports.between_children(graph, ())

    assert graph[("b",)] == {("a",), ("a", "inner"), ("c",)} and graph[("c",)] == set()
    assert stray_circles(graph) == [[("a",), ("a", "inner"), ("b",)]]
    assert imports.circles(top) == [["a", "b"]]
    assert upward_imports(top, [["c"], ["a"], ["b"]]) == [("a", "b")]
