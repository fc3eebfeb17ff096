"""Results as immutable data, and their JSON records.

A result holds no engine and does no search, apart from the deferred counterexample of a `Contrast`.

The name of a dataclass field is its key in a record, unless its metadata has a `"record_key"`:
another key, or `None` for a field that is not recorded. So renaming a field changes the format.
"""
