"""No module of the package imports itself by way of others.

Imports inside functions count, and so do those under `if TYPE_CHECKING`. Either hides a cycle from
Python, but a reader still cannot understand one of its modules without the rest.
"""

import grimp


def test_the_package_has_no_import_cycle():
    graph = grimp.build_graph("layerprobe", exclude_type_checking_imports=False, cache_dir=None)
    assert graph.direct_import_exists(importer="layerprobe", imported="layerprobe.api")
    cycles = set()
    for module in graph.modules:
        for imported in graph.find_modules_directly_imported_by(module) - {module}:
            way_back = graph.find_shortest_chain(importer=imported, imported=module)
            # A cycle is listed once, from its first module in the alphabet.
            if way_back and module == min(way_back):
                cycles.add(" -> ".join([module, *way_back]))
    assert not cycles, "\n".join(sorted(cycles))
