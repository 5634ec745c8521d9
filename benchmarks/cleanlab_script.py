"""What a user would run on a table of numbers instead: boosted trees, cleanlab, and a second fit.

    python -m benchmarks.cleanlab_script TRAIN.csv TEST.csv

It prints its accuracy on the test table.
"""

import sys

import numpy as np
import pandas as pd
from cleanlab.filter import find_label_issues
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_predict

if __name__ == "__main__":
    inputs, test_inputs = map(pd.read_csv, sys.argv[1:])
    names, labels = np.unique(inputs.pop("label"), return_inverse=True)
    test_labels = test_inputs.pop("label")
    model = HistGradientBoostingClassifier(random_state=0)
    held_out = cross_val_predict(model, inputs, labels, method="predict_proba")
    flagged = find_label_issues(labels, held_out, n_jobs=1)
    model.fit(inputs[~flagged], labels[~flagged])
    print(np.mean(names[model.predict(test_inputs)] == test_labels))
