"""No modules import one another in a cycle, counting imports inside functions and under TYPE_CHECKING.

import-linter holds the layers, but it does not look for cycles within a layer.
"""

from graphlib import TopologicalSorter

import grimp


def test_there_is_no_import_cycle():
    graph = grimp.build_graph("streambird", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)
