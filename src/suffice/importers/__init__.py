"""Conversion of library objects and model files to `Model` instances.

An importer is a function `import_x(source, options)` that returns a `TreeEnsemble` or a `Network`
with the library's own precision and order of operations. It imports the library only if `source`
is one of that library's objects, and it does not modify `source`.

An importer raises `UnsupportedModelError` for a component that it cannot represent exactly. For a
damaged file it lets the parser's error propagate, or raises `ValueError` with a clause that
completes "The model file is damaged (...)".
"""
