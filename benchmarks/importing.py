"""The time that a large model takes to import, in each format."""

import json
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import lightgbm as lgb
import numpy as np
import xgboost as xgb
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.datasets import read_binary_task
from benchmarks.measurement import time_per_item
from suffice import Explainer


def convert_to_solr(xgboost_dump, feature_count):
    def convert_node(node):
        if "leaf" in node:
            return {"value": str(node["leaf"])}
        left, right = map(convert_node, node["children"])
        threshold = str(node["split_condition"])
        return {"feature": node["split"], "threshold": threshold, "left": left, "right": right}

    return {
        "class": "org.apache.solr.ltr.model.MultipleAdditiveTreesModel",
        "features": [{"name": f"f{index}"} for index in range(feature_count)],
        "params": {"trees": [{"weight": "1", "root": convert_node(tree)} for tree in xgboost_dump]},
    }


def convert_to_ranklib(xgboost_dump):
    def convert_node(node):
        if "leaf" in node:
            return f"<split><output> {node['leaf']} </output></split>\n"
        feature = f"<feature> {int(node['split'][1:]) + 1} </feature>"
        threshold = f"<threshold> {node['split_condition']} </threshold>"
        children = "".join(map(convert_node, node["children"]))
        return f"<split>{feature}{threshold}\n{children}</split>\n"

    trees = "".join(f'<tree weight="1">{convert_node(tree)}</tree>' for tree in xgboost_dump)
    return f"## LambdaMART\n<ensemble>{trees}</ensemble>"


def benchmark_imports(data_directory):
    """Time 1,000 trees of depth 6 on Spambase, from the file to an `Explainer`."""
    X, y = read_binary_task(data_directory, "spambase")
    y = y + np.random.default_rng(0).normal(size=len(y))  # noise keeps the trees full
    xgboost_model = xgb.XGBRegressor(n_estimators=1000, learning_rate=0.02, n_jobs=1).fit(X, y)
    lightgbm_model = lgb.LGBMRegressor(n_estimators=1000, num_leaves=63, n_jobs=1, verbose=-1)
    lightgbm_model.fit(X, y)
    dump = [json.loads(tree) for tree in xgboost_model.get_booster().get_dump(dump_format="json")]
    writers = {
        "XGBoost.json": xgboost_model.save_model,
        "XGBoost.ubj": xgboost_model.save_model,
        "LightGBM.txt": lightgbm_model.booster_.save_model,
        "Elasticsearch.json": lambda path: path.write_text(json.dumps(dump)),
        "Solr.json": lambda path: path.write_text(json.dumps(convert_to_solr(dump, X.shape[1]))),
        "RankLib.txt": lambda path: path.write_text(convert_to_ranklib(dump)),
    }
    models = {"XGBoost in a Pipeline": make_pipeline(StandardScaler().fit(X), xgboost_model)}
    if find_spec("catboost"):
        import catboost

        catboost_model = catboost.CatBoostRegressor(verbose=0, allow_writing_files=False).fit(X, y)
        models["CatBoost, live"] = catboost_model
        for suffix in ("cbm", "json", "onnx"):
            writers[f"CatBoost.{suffix}"] = partial(catboost_model.save_model, format=suffix)
    Explainer(lightgbm_model)  # loads the kernels
    table = [["model", "seconds"]]
    with tempfile.TemporaryDirectory() as directory:
        for name, write_model in writers.items():
            path = Path(directory) / name
            write_model(path)
            models[f"{name}, {path.stat().st_size / 2**20:.0f} MB"] = path
        for label, model in models.items():
            _, seconds = time_per_item(Explainer, [model] * 2)
            table.append([label, f"{min(seconds):.2f}"])
    return table
