# yaml-language-server: $schema=pipeline.schema.json
# Every setting is described in docs/config.md.
store: store
datasets:
  mania7k:
    recipe: beatmaps
    source: builtin:demo   # or your own, such as ~/osu/Songs
    options: {keys: 7}
    split: {val: 0.1, seed: 42}
    loader: {batch_size: 64}
  customers:
    recipe: table
    source: builtin:demo
    options: {label: churned}
  shapes:
    recipe: captions
    source: builtin:demo
    options: {size: 32, max_length: 8}
  stories:
    recipe: text
    source: builtin:demo
    options: {tokenizer: bytes, seq_len: 128}
