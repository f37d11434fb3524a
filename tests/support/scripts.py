"""A project as people's own scripts write it, and read it."""

import csv
import json

import numpy as np
import torch

VALUES = [0, 12, 24, 96]


def pair(random, window=(4, 3), context=5):
    past = [
        {"delta_tick": int(random.choice(VALUES)), "lane_mask": np.int32(random.integers(128))} for _ in range(context)
    ]
    x = {
        "past_events": past,
        "grid_stats": random.random(10, np.float32),
        "audio_window": random.random(window, np.float32),
    }
    return x, {"delta_tick": int(random.choice(VALUES)), "lane_mask": int(random.integers(128))}


def record(name, pairs, **rest):
    return {"sample_id": name, "valid": True, "error": "", "payload": {"samples": pairs}, **rest}


def write_shard(path, records, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".pt":
        torch.save({"schema_version": 1, "records": records}, path, **settings)
    else:
        np.savez_compressed(path, records=np.array([records], object))


def write_csv(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def write_project(root, index, train, val, **vocabulary):
    """An index row is an id, a shard, validity, an error and a song."""
    write_csv(
        root / "data/cache/train_cache/cache_index.csv",
        ["sample_id", "shard_path", "valid", "error", "audio_path"],
        index,
    )
    for name, ids in (("train", train), ("val", val)):
        write_csv(root / f"data/splits/{name}.csv", ["sample_id"], [[each] for each in ids])
    tokens = {"<PAD>": 0, "<UNK>": 1, **{str(value): at for at, value in enumerate(VALUES, 2)}}
    (root / "vocab.json").write_text(json.dumps({"delta_tick_values": VALUES, "token_to_id": tokens, **vocabulary}))
    (root / "configs").mkdir(exist_ok=True)
    (root / "configs/train.yaml").write_text(
        "split:\n  train_path: ./data/splits/train.csv\n  val_path: .\\data\\splits\\val.csv\n"
        "vocab: {path: ./vocab.json}\nmodel: {layers: !!python/tuple [3, 4]}\ntrain:\n  batch_size: 4\n  lr: 1e-4\n"
    )
    return root / "configs/train.yaml"


def read_plainly(root, split):
    """The split's samples and its failed count, one sample at a time."""

    def rows(path):
        return csv.DictReader((root / path).read_text("utf-8-sig").splitlines())

    index, samples, failed, shards = {}, [], 0, {}
    vocabulary = json.loads((root / "vocab.json").read_text())
    for row in rows("data/cache/train_cache/cache_index.csv"):
        index.setdefault(row["sample_id"], row)

    def to_id(delta):
        return (
            vocabulary["token_to_id"][str(delta)]
            if vocabulary.get("fail_on_unknown")
            else vocabulary["token_to_id"].get(str(delta), 1)
        )

    for name in sorted(row["sample_id"] for row in rows(f"data/splits/{split}.csv")):
        try:
            assert index[name]["valid"].lower() == "true"
            if (path := root / index[name]["shard_path"].replace("\\", "/")) not in shards:
                is_torch = path.suffix == ".pt"
                shards[path] = (
                    torch.load(path, weights_only=False)["records"]
                    if is_torch
                    else np.load(path, allow_pickle=True)["records"][0]
                )
            found = next(each for each in shards[path] if each["sample_id"] == name)
            assert found["valid"]
        except Exception:
            failed += 1
            continue
        for each in found["payload"]["samples"]:
            try:
                x, y = each
                ids = (
                    x["past_delta_id"]
                    if "past_delta_id" in x
                    else [to_id(event["delta_tick"]) for event in x["past_events"]]
                )
                masks = (
                    x["past_lane_mask_id"]
                    if "past_delta_id" in x
                    else [event["lane_mask"] for event in x["past_events"]]
                )
                inputs = {"past_delta_id": torch.tensor(ids).long(), "past_lane_mask_id": torch.tensor(masks).long()}
                inputs |= {key: torch.as_tensor(x[key], dtype=torch.float32) for key in ("grid_stats", "audio_window")}
                delta = y["delta_tick_id"] if "delta_tick_id" in y else to_id(y["delta_tick"])
                samples.append((inputs, {"delta_tick": torch.tensor(delta), "lane_mask": torch.tensor(y["lane_mask"])}))
            except Exception:
                failed += 1
    return samples, failed


TRAIN = ["t1", "t2", "invalid", "absent", "lost", "gone", "corrupt"]
VAL = ["v2", "v1", "spoilt"]


def write_cache(root, **vocabulary):
    random = np.random.default_rng(0)

    def pairs(count):
        return [pair(random) for _ in range(count)]

    ready, unknown, tensors, short, textual = pairs(5)
    ready[0].update(past_delta_id=[0, 1, 2, 5, 5], past_lane_mask_id=np.arange(5))
    ready[1].update(delta_tick_id=4)
    unknown[1]["delta_tick"], textual[1]["lane_mask"] = 7, None
    tensors[0]["audio_window"] = torch.rand(2, 3, 4)[1].T
    del short[0]["grid_stats"]
    odd = [ready, unknown, tensors, short, "junk", textual]
    write_shard(root / "shards/a.pt", [record("t1", pairs(9)), record("v1", [*pairs(3), *odd]), record("v1", pairs(1))])
    write_shard(
        root / "shards/b.npz",
        [record("t2", pairs(7)), record("v2", pairs(6)), record("spoilt", [], valid=False, error="no audio")],
    )
    (root / "shards/c.pt").write_bytes((root / "shards/a.pt").read_bytes()[:999])
    shards = {
        "t1": "a.pt",
        "v1": "a.pt",
        "t2": "b.npz",
        "v2": "b.npz",
        "spoilt": "b.npz",
        "lost": "a.pt",
        "gone": "d.pt",
        "corrupt": "c.pt",
    }
    index = [[name, f".\\shards\\{shard}", "TRUE", "", f"Songs\\{name}\\a.mp3"] for name, shard in shards.items()]
    index += [["invalid", "", "False", "bad timing", ""], ["t1", "./shards/b.npz", "true", "", ""]]
    return write_project(root, index, TRAIN, VAL, **vocabulary)
