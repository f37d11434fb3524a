"""The script that the `table` recipe replaces. Usage: python -m benchmarks.pandas_script CSV OUT"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

if __name__ == "__main__":
    frame, out = pd.read_csv(sys.argv[1]), Path(sys.argv[2])
    out.mkdir(exist_ok=True)
    is_val = np.random.default_rng(0).random(len(frame)) < 0.1
    numeric = frame.select_dtypes("number").columns.drop("label")
    low, high = frame.loc[~is_val, numeric].min(), frame.loc[~is_val, numeric].max()
    frame[numeric] = ((frame[numeric] - low) / (high - low)).clip(0, 1).astype("float32")
    for name in frame.columns.drop([*numeric, "label"]):
        frame[name] = frame[name].astype("category").cat.codes
    frame[~is_val].to_parquet(out / "train.parquet")
    frame[is_val].to_parquet(out / "val.parquet")
