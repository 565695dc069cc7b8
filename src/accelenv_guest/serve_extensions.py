"""Copied beside a project's compiled extensions. Python then finds each as if it had been built in the checkout.

A program may start any Python 3, so this keeps to what old versions have.
"""

import importlib.machinery as machinery
import os


def serve(places: "dict[str, str]", names: "list[str]") -> None:
    """`places` has, for each folder of the checkout, the folder here with its built modules. `names` are theirs."""
    usual, here, wanted = machinery.FileFinder.find_spec, os.path.dirname(__file__), set(names)
    compiled = (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES)
    generated = (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES)

    def find_spec(finder, name, target=None):  # type: ignore[no-untyped-def]
        if name.rpartition(".")[2] in wanted:
            inner = places.get(os.path.realpath(finder.path))
            if inner is not None:
                spec = usual(machinery.FileFinder(os.path.join(here, inner), compiled, generated), name)
                if spec:  # with no loader, it is only a folder
                    return spec if spec.loader else usual(finder, name, target) or spec
        return usual(finder, name, target)

    machinery.FileFinder.find_spec = find_spec  # type: ignore[method-assign]
