"""The search responses of Solr, Elasticsearch and Vespa: their hits, and each hit's feature log."""

import re
from collections.abc import Iterator
from typing import Any

from suffice.exceptions import SufficeError, format_values

SOLR_LOG_FIELDS = ("[features]", "[fv]", "features", "fv")
ELASTICSEARCH_LOG_FIELD = "_ltrlog"
VESPA_LOG_FIELDS = ("matchfeatures", "summaryfeatures", "rankfeatures")

_SOLR_PAIR_PATTERN = re.compile(r"([^,;]+?)[=:]([-+.\w]+)(?:[,;\s]+|$)")
_SOLR_LOG_PATTERN = re.compile(f"(?>{_SOLR_PAIR_PATTERN.pattern})*")
_JSON_FLOAT_PATTERN = re.compile(r"-?(0|[1-9]\d*)\.\d+([eE][-+]?\d+)?")
_VESPA_GROUP_PREFIXES = ("group:", "grouplist:", "hitlist:")  # of the ids of grouping nodes


def find_hits(response: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Return the documents of a search response.

    Parameters
    ----------
    response
        Any JSON object.

    Returns
    -------
    list of dict or None
        The hits, or None if the object is not a response of Solr, Elasticsearch or Vespa.

    Raises
    ------
    SufficeError
        If it is a Vespa response with only errors.
    """
    match response:
        case {"response": {"docs": [*hits]}} | {"hits": {"hits": [*hits]}}:
            return hits
        case {"root": {"errors": [{"message": message}, *_]} as root} if "children" not in root:
            raise SufficeError(f"The Vespa response is an error: {message}")
        case {"root": {"children": [*_]} | {"fields": {"totalCount": _}} as root}:
            return list(_iter_vespa_hits(root))
    return None


def read_solr_format(response: dict[str, Any]) -> str | None:
    """Return the log format in the request that a Solr response echoes.

    Parameters
    ----------
    response
        A search response.

    Returns
    -------
    str or None
        "sparse", "dense" or "default"; None if the response does not echo its field list.
    """
    match response:
        case {"responseHeader": {"params": {"fl": field_list}}}:
            requested = re.search(r"\bformat=\W*(sparse|dense)", str(field_list).lower())
            return requested[1] if requested else "default"
    return None


def is_solr_log(value: Any) -> bool:
    """Return whether `value` is a string such as `"title=1.5,rank=0.25"`."""
    return isinstance(value, str) and bool(_SOLR_LOG_PATTERN.fullmatch(value))


def read_solr_log(log: str) -> dict[str, Any]:
    """Return the value of each feature in a Solr log: a float, or else text such as `"NaN"`."""
    features: dict[str, Any] = {}
    for name, text in _SOLR_PAIR_PATTERN.findall(log):
        features[name.strip()] = float(text) if _JSON_FLOAT_PATTERN.fullmatch(text) else text
    return features


def read_elasticsearch_log(logs: list[dict[str, list[dict[str, Any]]]]) -> dict[str, Any]:
    """Merge the named logs of one hit of the Elasticsearch or OpenSearch plugin.

    Parameters
    ----------
    logs
        The hit's `_ltrlog` field.

    Returns
    -------
    dict
        The value of each feature, which is None if the feature did not match the document.

    Raises
    ------
    SufficeError
        If two logs give one feature different values.
    """
    features: dict[str, Any] = {}
    for log in logs[0].values():
        for entry in log:
            name, value = entry["name"], entry.get("value")
            if features.setdefault(name, value) != value:
                raise SufficeError(
                    f"The logs {format_values(logs[0])} differ on {name!r}. Keep the model's own."
                )
    return features


def read_vespa_log(log: dict[str, Any]) -> dict[str, Any]:
    """Return the features of a Vespa log, with each `rankingExpression(f)` also named `f`.

    Before version 8, Vespa logs a function under the longer name.
    """
    aliases = {
        match[1]: value
        for name, value in log.items()
        if (match := re.fullmatch(r"rankingExpression\((.+)\)", name))
    }
    features = aliases | log
    features.pop("vespa.summaryFeatures.cached", None)
    return features


def _iter_vespa_hits(root: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield each document under `root` once, although groups can nest and repeat them."""
    seen_ids = set()
    stack = root.get("children", [])[::-1]
    while stack:
        node = stack.pop()
        stack += node.get("children", [])[::-1]
        node_id = node.get("id", "")
        is_group = "children" in node or node_id.startswith(_VESPA_GROUP_PREFIXES)
        if not is_group and node_id not in seen_ids:
            if node_id:
                seen_ids.add(node_id)
            yield node
