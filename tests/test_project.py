import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]


def package_imports():
    """Each module's imports from the package: deferred ones, and those for types, too."""
    sources = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "ldangram").rglob("*.py")
    }
    graph = {name: set() for name in sources}
    for name, path in sources.items():
        package = name if path.stem == "__init__" else name.rpartition(".")[0]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package)
                named = (f"{base}.{alias.name}" for alias in node.names)
                graph[name] |= {module if module in sources else base for module in named}
            elif isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.Call) and ast.unparse(node.func) == "import_module":
                is_relative = len(node.args) > 1  # It would hide an import of ours from this test.
                assert name == "ldangram" or not is_relative, name
    return {name: imported & sources.keys() for name, imported in graph.items()}


def test_imports_run_one_way():
    """A folder imports only from those above it in architecture.md, and from the root's files."""
    page, graph = (ROOT / "docs/architecture.md").read_text(), package_imports()
    layers = ["", "errors", "limits", "lazy", *re.findall(r"^\| `(\w+)/` \|", page, re.MULTILINE)]
    rank = {name: [*layers, "__main__"].index([*name.split("."), ""][1]) for name in graph}
    assert not [(name, up) for name in graph for up in graph[name] if rank[up] > rank[name]]
    TopologicalSorter(graph).prepare()  # It raises at a circle.


FIRST_SCORE = """
import sys, ldangram
ldangram.load(sys.argv[1]).score("the sea0")
print(*(name for name in sys.modules if name.partition(".")[0] == "ldangram"))
"""


def test_a_first_score_imports_little_and_no_training(models):
    command = [sys.executable, "-c", FIRST_SCORE, models["shrinkage"]]
    modules = subprocess.check_output(command, text=True).split()
    assert len(modules) <= 60, modules
    assert not [m for m in modules if re.search(r"\.(engine|corpus|lda|jobs|training)\b", m)]


def test_only_the_schema_names_a_stored_array():
    stages = "vocabulary|corpus|ngrams|baseline|rows|topics|order-[^/]*"
    for source in (ROOT / "ldangram").rglob("*.py"):
        assert not re.search(rf'"({stages})/|/ f?"({stages})"', source.read_text()), source
