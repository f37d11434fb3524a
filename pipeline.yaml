# Every setting is described in docs/config.md.
store: store
datasets:
  mania7k:
    recipe: beatmaps
    source: builtin:demo   # or your own, such as ~/osu/Songs
    options: {keys: 7}
    split: {val: 0.1, seed: 42}
    loader: {batch_size: 64}
