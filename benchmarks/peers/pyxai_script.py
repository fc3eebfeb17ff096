"""A script for the Python that has PyXAI. It reads a pickled job, and writes its results as JSON.

PyXAI's reasons are sets of tests, so the size of one is the number of features that they name.
"""

import json
import math
import pickle
import sys
import time
from pathlib import Path

directory = Path(sys.argv.pop())  # PyXAI parses the arguments when it is imported

from pyxai import Explaining, Learning, Tools  # noqa: E402

Tools.set_verbose(0)
model, rows, methods = pickle.loads((directory / "job").read_bytes())
_, trees = Learning.ModelIO.import_models(model, instances_type="tabular")
explainer = Explaining.initialize(trees, instance=rows[0])
explainer._visualisation.add_history = lambda *_: None  # its log should not be timed
results = []
for name, options in methods:
    runs = []
    for row in [rows[0], *rows]:
        start_time = time.perf_counter()
        explainer.set_instance(row)
        reason = getattr(explainer, name)(**options)
        seconds = time.perf_counter() - start_time
        size = len(set(trees.get_id_features(reason or ())))
        runs.append([seconds, size, seconds >= options.get("time_limit", math.inf)])
    results.append(runs[1:])  # the first call also copies the trees to its C++ side
(directory / "results").write_text(json.dumps(results))
