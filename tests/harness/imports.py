"""Which source file imports which, in a Rust crate or a Python package.

A module is a tuple of names, and the root is `()`. A graph maps each to those that it imports.
An item that is re-exported counts as an import of the file that defines it.
"""

import ast
import re

COMMENT_OR_LITERAL = re.compile(r"""//.*|r#"(?s:.*?)"\#|"(?s:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""")
USE = re.compile(r"\buse ([\w:{}*,\s]+);")
PATH = re.compile(r"(?<![\w:])[a-z_]\w*(?:::\w+)+")
TESTS = re.compile(r"^#\[cfg\(test\)\]\nmod tests \{.*", re.M | re.S)


def modules_in(root, suffix, folder_files):
    def name(path):
        parts = path.relative_to(root).with_suffix("").parts
        return parts[:-1] if parts[-1] in folder_files else parts

    return {name(path): path for path in sorted(root.rglob(f"*{suffix}"))}


def used_paths(tree):
    """The paths in `a::{b, c::{self, d as e}}`, each with the name that it is given."""
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        members = (group[1] + it.strip() for it in group[2].split(",") if it.strip())
        tree = tree[: group.start()] + ",".join(members) + tree[group.end() :]
    for member in tree.split(","):
        path, _, alias = member.strip().partition(" as ")
        parts = tuple(path.removesuffix("::self").split("::"))
        yield parts, alias or parts[-1]


def of_rust(root):
    files = modules_in(root, ".rs", ["mod", "lib", "main"])
    code = {
        module: COMMENT_OR_LITERAL.sub("", TESTS.sub("", path.read_text()))
        for module, path in files.items()
        if module[-1:] != ("tests",)
    }
    uses = {
        module: [it for tree in USE.findall(text) for it in used_paths(tree)]
        for module, text in code.items()
    }

    def definer(module, path, seen=()):
        """The module that defines what `path` names in `module`. `None` for another crate."""
        here = module
        for index, name in enumerate(path):
            if name in ("crate", "super", "self"):
                here = {"crate": (), "super": here[:-1], "self": here}[name]
            elif (*here, name) in code:
                here = (*here, name)
            else:
                sources = [source for source, alias in uses[here] if alias == name]
                if sources and (here, name) not in seen:
                    return definer(here, sources[0] + path[index + 1 :], (*seen, (here, name)))
                return here if index else None
        return here

    graph = {}
    for module, text in code.items():
        paths = [path for path, _ in uses[module]]
        paths += [tuple(path.split("::")) for path in PATH.findall(USE.sub("", text))]
        graph[module] = {definer(module, path) for path in paths} - {None, module}
    return graph


def of_python(root):
    files = modules_in(root, ".py", ["__init__"])
    graph = {}
    for module, path in files.items():
        package = path.relative_to(root).parts[:-1]
        graph[module] = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                source = package[: len(package) + 1 - node.level]
                source += tuple(node.module.split(".")) if node.module else ()
                for it in node.names:
                    graph[module].add((*source, it.name) if (*source, it.name) in files else source)
        graph[module].discard(module)
    return graph


def circles(graph):
    """The sets of two or more nodes that all reach one another."""

    def reached_from(node):
        reached, ahead = set(), [node]
        while ahead:
            new = graph.get(ahead.pop(), set()) - reached
            reached |= new
            ahead += new
        return reached

    reach = {node: reached_from(node) for node in graph}
    found = {frozenset(it for it in reach[node] if node in reach.get(it, ())) for node in graph}
    return sorted(sorted(circle) for circle in found if len(circle) > 1)


def between_children(graph, parent):
    """The graph of `parent`'s own children, each standing for all that is inside it."""
    depth, children = len(parent), {}
    for module, imported in graph.items():
        if module[:depth] == parent != module:
            inside = {it[depth] for it in imported if it[:depth] == parent != it}
            children.setdefault(module[depth], set()).update(inside - {module[depth]})
    return children
