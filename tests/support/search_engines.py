"""One random forest in each search engine's format, with a reference scorer for each engine."""

import math
from collections import defaultdict
from itertools import batched
from typing import NamedTuple

import numpy as np
from numpy import float32

FEATURE_NAMES = ["title", "body", "clicks"]
THRESHOLDS = [-0.7, 0.0, 0.1, 0.3, 11.2009]
TREE_WEIGHT = 0.1
SOLR_PACKAGE = "org.apache.solr.ltr."

# The same two normalizers in both formats. `normalize_row` applies them.
SOLR_NORMALIZERS = {
    "title": {
        "class": f"{SOLR_PACKAGE}norm.StandardNormalizer",
        "params": {"avg": "0.3", "std": "1.7"},
    },
    "clicks": {
        "class": f"{SOLR_PACKAGE}norm.MinMaxNormalizer",
        "params": {"min": "-1", "max": "12.5"},
    },
}
PLUGIN_NORMALIZERS = {
    "title": {"standard": {"mean": 0.3, "standard_deviation": 1.7}},
    "clicks": {"min_max": {"minimum": -1, "maximum": 12.5}},
}


class Split(NamedTuple):
    """An internal node. A leaf is the decimal string of its value."""

    feature: int
    threshold: float
    missing_left: bool
    left: Split | str
    right: Split | str


def make_random_tree(rng, depth=3, thresholds=THRESHOLDS):
    """Return a tree of at most `depth` levels of splits."""
    if not depth or (depth < 3 and rng.random() < 0.2):
        return str(float32(rng.normal()))
    return Split(
        feature=int(rng.integers(3)),
        threshold=float(rng.choice(thresholds)),
        missing_left=bool(rng.integers(2)),
        left=make_random_tree(rng, depth - 1, thresholds),
        right=make_random_tree(rng, depth - 1, thresholds),
    )


FOREST = [make_random_tree(np.random.default_rng(seed)) for seed in range(12)]


def find_leaf_value(node, goes_left):
    """Return the value of the leaf that the predicate `goes_left(split)` leads to."""
    while isinstance(node, Split):
        node = node.left if goes_left(node) else node.right
    return float32(node)


def normalize_row(row):
    """Apply the normalizers in float32."""
    title, body, clicks = map(float32, row)
    return [(title - float32(0.3)) / float32(1.7), body, (clicks + float32(1)) / float32(13.5)]


def score_ranklib(row, forest=FOREST):
    """Return RankLib's score: float64 products, accumulated in float32."""
    total, row = float32(0), np.nan_to_num(float32(row))
    for tree in forest:
        value = find_leaf_value(tree, lambda split: row[split.feature] <= float32(split.threshold))
        total = float32(float(total) + float(value) * float(float32(TREE_WEIGHT)))
    return total


def score_ranklib_forest(row, bag_size):
    """Return the float64 mean of the scores of bags of `bag_size` trees."""
    total = 0.0
    for bag in batched(FOREST, bag_size, strict=True):
        total += float(score_ranklib(row, bag))
    return total / (len(FOREST) // bag_size)


def score_solr(row, forest=FOREST):
    """Return Solr's score, with normalized features and its slack on each threshold."""
    total, row = float32(0), normalize_row(np.nan_to_num(row))

    def goes_left(split):
        return row[split.feature] <= float32(split.threshold) + float32(1e-6)

    for tree in forest:
        total += float32(TREE_WEIGHT) * find_leaf_value(tree, goes_left)
    return total


def score_plugin(row, missing="right", forest=FOREST):
    """Return the score of the Elasticsearch plugin under the rule `missing`."""

    def goes_left(split):
        if math.isnan(row[split.feature]):
            directions = {
                "zero": split.threshold > 0,
                "right": False,
                "learned": split.missing_left,
            }
            return directions[missing]
        return float32(row[split.feature]) < float32(split.threshold)

    return sum((find_leaf_value(tree, goes_left) for tree in forest), float32(0))


def build_ranklib_text(forest=FOREST):
    """Return a LambdaMART model."""

    def format_node(node, attributes=""):
        if isinstance(node, Split):
            body = (
                f"<feature> {node.feature + 1} </feature><threshold> {node.threshold} </threshold>"
            )
            body += format_node(node.left, ' pos="left"') + format_node(node.right, ' pos="right"')
        else:
            body = f"<output> {node} </output>"
        return f"<split{attributes}>\n{body}</split>\n"

    trees = "".join(
        f'<tree id="{index}" weight="{TREE_WEIGHT}">{format_node(tree)}</tree>'
        for index, tree in enumerate(forest)
    )
    return f"## LambdaMART\n## No. of trees = {len(forest)}\n\n<ensemble>\n{trees}</ensemble>\n"


def build_ranklib_forest(bag_size):
    """Return a Random Forests model with `bag_size` trees in each bag."""
    bags = batched(FOREST, bag_size, strict=True)
    ensembles = (build_ranklib_text(bag).partition("\n\n")[2] for bag in bags)
    return "## Random Forests\n## No. of bags = 12\n\n" + "\n".join(ensembles)


def build_solr_model(class_name="MultipleAdditiveTreesModel", forest=FOREST, **parameters):
    """Return a Solr model with normalizers, whose `parameters` default to the trees of `forest`."""

    def convert_node(node):
        if not isinstance(node, Split):
            return {"value": node}
        return {
            "feature": FEATURE_NAMES[node.feature],
            "threshold": str(node.threshold),
            "left": convert_node(node.left),
            "right": convert_node(node.right),
        }

    features = [{"name": name} for name in FEATURE_NAMES]
    for name, normalizer in SOLR_NORMALIZERS.items():
        features[FEATURE_NAMES.index(name)]["norm"] = normalizer
    trees = [{"weight": TREE_WEIGHT, "root": convert_node(tree)} for tree in forest]
    return {
        "class": f"{SOLR_PACKAGE}model.{class_name}",
        "name": "example",
        "features": features,
        "params": parameters or {"trees": trees},
    }


def build_xgboost_dump(feature_names=FEATURE_NAMES, forest=FOREST):
    """Return `forest` as `dump_model` writes it."""

    def convert_node(node, node_id=0):
        if not isinstance(node, Split):
            return {"nodeid": node_id, "leaf": float(node)}
        left_id, right_id = 2 * node_id + 1, 2 * node_id + 2
        return {
            "nodeid": node_id,
            "split": feature_names[node.feature],
            "split_condition": node.threshold,
            "yes": left_id,
            "no": right_id,
            "missing": left_id if node.missing_left else right_id,
            "children": [convert_node(node.left, left_id), convert_node(node.right, right_id)],
        }

    return list(map(convert_node, forest))


def build_raw_definition(**extra_fields):
    """Return XGBoost's own JSON, with reversed features and values that the plugin ignores."""

    def convert_tree(root):
        queue, columns = [root], defaultdict(list)
        for node in queue:
            is_leaf = not isinstance(node, Split)
            columns["split_indices"].append(2 if is_leaf else 2 - node.feature)
            columns["split_conditions"].append(9.0 if is_leaf else node.threshold)
            columns["default_left"].append(0 if is_leaf else int(node.missing_left))
            columns["base_weights"].append(float(node) if is_leaf else 9.0)
            columns["left_children"].append(-1 if is_leaf else len(queue))
            columns["right_children"].append(-1 if is_leaf else len(queue) + 1)
            if not is_leaf:
                queue += node.left, node.right
        return columns

    learner = {
        "feature_names": FEATURE_NAMES[::-1],
        "feature_types": ["float"] * 3,
        "gradient_booster": {"name": "gbtree", "model": {"trees": [*map(convert_tree, FOREST)]}},
        "learner_model_param": {"base_score": "5E-1"},
        "objective": {"name": "rank:ndcg"},
    }
    return {"learner": learner, **extra_fields}


def build_stored_model(model_type, definition, **extra_fields):
    """Return the plugin's response for a stored model of `model_type`."""
    feature_set = {"features": [{"name": name} for name in FEATURE_NAMES]}
    body = {"type": model_type, "definition": definition, **extra_fields}
    model = {"feature_set": feature_set, "model": body}
    return {"_index": ".ltrstore", "_source": {"name": "example", "type": "model", "model": model}}
