import io
import json
from random import Random

import numpy as np
import pytest
import torch

from pipeline.recipes.text.documents import MOST, cut_document
from tests.support.workspace import Workspace

EOS = 256
GPT2, CHAT = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
DIALOGUE = [
    {"role": "user", "content": "Name a fruit."},
    {"role": "assistant", "content": "A pear."},
    {"role": "user", "content": "Another?"},
    {"role": "assistant", "content": "Açaí."},
]


@pytest.fixture
def space(tmp_path):
    return Workspace(tmp_path, recipe="text", split={"val": 0})


def build(space, rows, **options):
    (space.source / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return space.configure(options={"tokenizer": "bytes", **options}).build()


def hub_tokenizer(name):
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(name)
    except OSError:
        pytest.skip(f"{name} can't be downloaded")


def documents_in(batch, eos=EOS):
    """Padding follows the last EOS, and is EOS too."""
    flat = batch["input_ids"][batch["attention_mask"] == 1] if "attention_mask" in batch else batch["input_ids"].ravel()
    return [part[:-1].tolist() for part in np.split(flat, np.flatnonzero(flat == eos) + 1) if len(part) > 1]


def spelt(ids):
    return "".join("§" if each == EOS else "_" if each < 0 else chr(each) for each in ids)


def test_packed_documents_have_boundaries_and_learn_their_eos(space):
    build(space, [{"text": text} for text in ("abc", "defghij", "  ", "kl")], seq_len=6)
    batch = space.read()
    assert list(batch) == ["input_ids", "position_ids", "labels"]
    assert list(map(spelt, batch["input_ids"])) == ["abc§de", "fghij§", "kl§§§§"]
    assert list(map(spelt, batch["labels"])) == ["_bc§_e", "_ghij§", "_l§___"]
    assert batch["position_ids"].tolist() == [[0, 1, 2, 3, 0, 1], [0, 1, 2, 3, 4, 5], [0, 1, 2, 0, 1, 2]]
    assert [(row["status"], row["samples"]) for row in space.ledger().values()] == [
        ("kept", 1),
        ("kept", 1),
        ("excluded", 0),
        ("kept", 1),
    ]


@pytest.mark.parametrize(("pad", "widths"), [("longest", [6, 2]), ("fixed", [6, 6])])
def test_unpacked_batches_are_padded_and_masked(space, pad, widths):
    build(space, [{"text": text} for text in ("a", "bcdefgh", "k")], seq_len=6, packing=False, pad=pad)
    (x, y), (last, _) = space.manifest.split("train").batch(2).loader()
    assert [x["input_ids"].shape[1], last["input_ids"].shape[1]] == widths
    assert list(map(spelt, y["labels"].tolist())) == ["a§____", "bcdefg"]
    assert (x["attention_mask"][0].tolist(), x["position_ids"][0].tolist()) == ([1, 1, 0, 0, 0, 0], list(range(6)))


@pytest.mark.parametrize("seed", range(4))
def test_no_token_is_lost_and_no_split_is_mixed(space, seed):
    random = Random(seed)
    texts = [f"{n}é" + "x" * random.choice((0, 3, 12, 13, 14, 50)) for n in range(60)]
    space.configure(split={"val": 0.3})
    build(space, [{"text": text} for text in texts], seq_len=random.choice((2, 16, 17)), packing=seed % 2 == 0)
    splits = [row["split"] for row in space.ledger().values()]
    for split in ("train", "val"):
        expected = [text for text, each in zip(texts, splits, strict=True) if each == split]
        assert [bytes(ids).decode() for ids in documents_in(space.read(split))] == expected


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [{"role": "user", "content": "Hi\n\nyou"}, {"role": "assistant", "content": "Yo"}]},
        {"conversations": [{"from": "human", "value": "Hi\n\nyou"}, {"from": "gpt", "value": "Yo"}]},
        {"instruction": "Hi", "input": "you", "output": "Yo"},
        {"instruction": "Hi", "context": "you", "output": "Yo", "prompt": "### Hi you ### Yo"},
        {"instruction": "Hi", "prompt": "you", "output": "Yo"},
        {"context": "Hi", "prompt": "you", "completion": "Yo"},
        {"prompt": "Hi\n\nyou", "completion": "Yo"},
    ],
)
def test_each_layout_of_a_conversation_learns_only_the_answer(space, row):
    build(space, [row])
    batch = space.read()
    assert spelt(batch["input_ids"][0]) == "User: Hi\n\nyou\n\nAssistant: Yo§"
    assert spelt(batch["labels"][0]) == "_" * 25 + " Yo§"


def test_cut_conversations_are_counted_and_packed_ones_stay_whole(space):
    rows = [
        {"prompt": "a" * asked, "completion": "b" * told}
        for asked, told in ((1, 1), (2, 1), (3, 1), (1, 60), (60, 1), (1, 0))
    ]
    space.configure(checks={"failure_count": "off"})
    verdict = build(
        space, [*rows, {"prompt": None, "completion": None, "history": 5}], seq_len=50, packing=True
    ).checks["cut_rate"]
    assert (verdict.passed, verdict.message[:23]) == (False, "2 of 5 samples were cut")
    assert [text.split(": ")[1] for text in space.outcomes().values()][4:] == [
        "cut before its answer",
        "no answer",
        "bad messages",
    ]
    assert [spelt(row).count("User") for row in space.read()["input_ids"]] == [2, 1, 1]


def test_a_long_file_is_cut_at_paragraphs_that_an_edit_elsewhere_leaves_alone():
    random = Random(0)
    text = "".join(f"{n} " * random.randint(1, 150) + "\n" * random.randint(2, 3) for n in range(900))
    parts, edited = (list(cut_document(io.StringIO(each))) for each in (text, "A preface. " * 99 + text))
    assert "".join(parts) == text
    assert all(part.endswith("\n\n") and len(part) <= MOST for part in parts)
    assert len(set(parts) - set(edited)) <= 2 < len(parts) / 10
    assert "".join(cut_document(io.StringIO("x" * 100_000))) == "x" * 100_000


def test_a_missing_column_or_tokenizer_is_named(space):
    (space.source / "a.csv").write_text("body,n\nhello,1\n")
    assert "no column 'text'" in space.configure(options={"tokenizer": "bytes"}).blocked("failure_count")
    space.configure(options={"tokenizer": "bytes", "column": "Body"}).build()
    assert documents_in(space.read()) == [list(b"hello")]
    assert "options.tokenizer: " in space.configure(options={"tokenizer": "source", "column": "body"}).refused()


def save_tokenizer(folder, words, **more):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    backend = Tokenizer(models.WordLevel({word: at for at, word in enumerate(["<s>", "</s>", "?", *words])}, "?"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    template = (
        "<s>{% for m in messages %} {{ m.role }} {{ m.content }}{% endfor %}{{ ' assistant' * add_generation_prompt }}"
    )
    PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template, **more
    ).save_pretrained(folder)


@pytest.mark.parametrize("row", [lambda text: {"text": text}, lambda text: {"prompt": "a", "completion": text}])
def test_text_that_the_tokenizer_mostly_loses_is_failed(space, row):
    save_tokenizer(space.root / "words", ["a"], unk_token="?", model_max_length=7)
    space.configure(checks={"failure_count": "warn"})
    facts = build(space, list(map(row, ["a a 日", "? ? ?", "a 日本語"])), tokenizer="words").facts
    assert [each[:26] for each in space.outcomes().values()] == ["kept: None"] * 2 + ["failed: unknown characters"]
    assert facts["catalog"]["inferred"]["seq_len"].endswith("takes 7")


def test_a_tokenizer_in_a_folder_adds_one_bos_and_is_part_of_the_key(space):
    save_tokenizer(space.root / "words", ["a", "b"])
    build(space, [{"text": "a b"}, {"text": "<s> b </s>"}], tokenizer="words")
    assert space.read()["input_ids"].tolist() == [[0, 3, 4, 1, 0, 4, 1]]
    save_tokenizer(space.root / "words", ["b", "a", "user", "assistant"])
    assert space.build().encoded == 1
    assert space.read()["input_ids"].tolist() == [[0, 4, 3, 1, 0, 3, 1]]
    build(space.configure(checks={"max_shrink": 1}), [{"prompt": "a", "completion": "b"}], tokenizer="words")
    assert (space.read()["input_ids"].tolist(), space.read()["labels"].tolist()) == (
        [[0, 5, 4, 6, 3, 1]],
        [[-100] * 4 + [3, 1]],
    )


def test_real_documents_decode_back_and_have_gpt2s_own_ids(corpus, space):
    tokenizer, path = hub_tokenizer(GPT2), corpus / "text/c4_demo.jsonl"
    space.configure(source=path, options={"tokenizer": GPT2, "seq_len": 1024}).build()
    texts = [json.loads(line)["text"] for line in path.read_bytes().splitlines()]
    documents = documents_in(space.read(), tokenizer.eos_token_id)
    assert documents == tokenizer(texts)["input_ids"]
    assert tokenizer.batch_decode(documents) == texts


def test_one_long_file_decodes_back_and_can_be_split(corpus, space):
    path = corpus / "text/tinyshakespeare/input.txt"
    space.configure(source=path, options={"tokenizer": "bytes"}).build()
    assert b"".join(map(bytes, documents_in(space.read()))) == path.read_bytes()
    assert space.configure(split={"val": 0.1}).build().checks["split_balance"].passed


def test_real_instructions_have_the_chat_templates_own_ids(corpus, space):
    tokenizer, path = hub_tokenizer(CHAT), corpus / "text/alpaca_en_demo.json"
    space.configure(source=path, options={"tokenizer": CHAT}).build()
    batch, rows = space.read(), json.loads(path.read_bytes())
    for row, ids, mask, labels in zip(rows, batch["input_ids"], batch["attention_mask"], batch["labels"], strict=True):
        asked = "\n\n".join(filter(None, (row["instruction"], row["input"])))
        messages = [{"role": "user", "content": asked}, {"role": "assistant", "content": row["output"]}]
        assert ids[mask == 1].tolist() == tokenizer.apply_chat_template(messages)["input_ids"]
        assert tokenizer.decode(labels[labels >= 0]).strip() == row["output"].strip() + "<|im_end|>"


def causal_model(kind, tokenizer):
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, vocab_size=len(tokenizer), **sizes)).eval()


def test_a_causal_model_takes_a_batch_of_dialogues_as_it_is(space):
    tokenizer = hub_tokenizer(CHAT)
    build(space, [{"messages": DIALOGUE}, {"messages": DIALOGUE[:2]}], tokenizer=CHAT)
    ((x, y),) = space.manifest.split("train").batch(2).loader()
    assert tokenizer.decode(y["labels"][0][y["labels"][0] >= 0]) == "A pear.<|im_end|>\nAçaí.<|im_end|>\n"
    assert causal_model("llama", tokenizer)(**x, **y).loss.item() == pytest.approx(np.log(len(tokenizer)), rel=0.05)


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_editing_one_packed_document_leaves_the_others_logits_alone(space, kind):
    model, logits = causal_model(kind, hub_tokenizer(GPT2)), []
    for first in ("The cat sat", "A dog ran"):
        build(space, [{"text": first}, {"text": "Rain fell all day"}], tokenizer=GPT2)
        ((x, y),) = space.manifest.split("train").loader()
        logits.append(model(**x, **y, use_cache=False).logits[0])
    assert not torch.allclose(logits[0][3], logits[1][3])
    torch.testing.assert_close(logits[0][4:], logits[1][4:], rtol=0, atol=1e-6)


def test_rows_that_cannot_be_written_truly_fail(space):
    call = {"role": "assistant", "content": None, "tool_calls": [{"name": "f"}]}
    rows = [{"messages": [{"id": 1, **DIALOGUE[0]}, call]}, {"prompt": "a", "completion": "b"}, {"text": "c"}]
    build(space.configure(checks={"failure_count": "off"}), rows)
    assert [text.split(": ")[1] for text in space.outcomes().values()] == ["tool calls", "None", "not a conversation"]
    build(space, [{"chat": []}, {"chat": [{"id": 1, **each} for each in DIALOGUE]}], column="chat")
    assert spelt(space.read()["input_ids"][0]).startswith("User: Name a fruit.")


def test_a_datasets_readme_is_no_document_unless_its_like_are(space):
    (space.source / "README.md").write_text("A card.")
    build(space, [{"text": "a"}])
    assert list(space.ledger()) == ["a.jsonl:1"]
    (space.source / "tool").mkdir()
    (space.source / "tool/README.md").write_text("A page.")
    space.build()
    assert len(space.ledger()) == 3


def book(seed):
    random = Random(seed)
    return "\n\n".join("\n".join(f"café {random.random()}" for _ in range(9)) for _ in range(600))


@pytest.mark.parametrize("copy", ["a row", "more spaces", "exact"])
def test_a_long_file_shares_its_split_with_a_copy_that_is_cut_otherwise(space, copy):
    (space.source / "book.txt").write_text(book(0))
    (space.source / "other.txt").write_text(book(1))
    if copy == "a row":
        (space.source / "copy.jsonl").write_text(json.dumps({"text": book(0).replace("é", "e\u0301")}))
    else:
        (space.source / "copy.txt").write_text(book(0).replace("\n", "\n" if copy == "exact" else "\u00a0\n"))
    space.configure(options={"tokenizer": "bytes"}, split={"val": 0.5}).build()
    rows = space.ledger().items()
    own, other = ({row["split"] for name, row in rows if name.startswith("other") == it} for it in (False, True))
    assert (len(own), len(other)) == (2 if copy == "exact" else 1, 2)


def test_text_that_is_not_read_is_named(space):
    for name in ("README.md", "paper.pdf", "dataset_infos.json"):
        (space.source / name).write_text("{}")
    assert (
        build(space, [{"text": "a"}]).facts["catalog"]["not read"]
        == "3 files: README.md, dataset_infos.json, paper.pdf"
    )
    (space.source / "licensed_books.txt").write_text("Once")
    space.build()
    assert "licensed_books.txt" in space.ledger()


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.parquet"])
def test_a_pointer_of_git_lfs_is_no_data(space, name):
    (space.source / name).write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 12345\n")
    assert "git lfs pull" in space.configure(options={"tokenizer": "bytes"}).blocked("failure_count")


def test_conversations_that_open_with_one_prompt_share_a_group_unless_it_is_a_template(space):
    system, other = {"role": "system", "content": "Be brief."}, {"role": "assistant", "content": "A plum."}
    chat = [{"role": "user", "content": "Name a red fruit."}, *DIALOGUE[1:]]
    related = [chat, chat[:2], [system, *chat], [chat[0], other]]
    greeted = [[{"role": "user", "content": "Hi"}, other, {"role": "user", "content": n}, other] for n in "ab"]
    poems = [[{"role": "user", "content": "A poem!"}, {"role": "assistant", "content": str(n)}] for n in range(21)]
    build(space, [{"messages": each} for each in (*related, *greeted, *poems)])
    groups = [row["group"] for row in space.ledger().values()]
    assert (len(set(groups[:4])), len(set(groups))) == (1, 24)


def turns(*texts):
    return {"messages": [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]}


def test_each_prompt_keeps_its_many_answers_together(space):
    build(space, [turns(f"What is the square of {n}?", str(answer)) for n in range(12) for answer in range(32)])
    groups = [row["group"] for row in space.ledger().values()]
    assert groups == [group for group in dict.fromkeys(groups) for _ in range(32)]


@pytest.mark.parametrize("start", [(), ("Hi", "Hello!"), ("You are my tutor. Say OK if so.", "OK")])
def test_prefixes_share_a_group_after_a_short_question_a_greeting_or_a_template(space, start):
    chats = [(*start, f"{n}+{n}?", f"It is {2 * n}. " * 12, "Are you sure of that?", "Yes.") for n in range(30)]
    build(space, [turns(*each) for chat in chats for each in (chat, chat[:-2])])
    groups = [row["group"] for row in space.ledger().values()]
    assert (groups[::2], len(set(groups))) == (groups[1::2], 30)


def test_stable_sees_records_move_when_their_prompt_becomes_a_template(space):
    rows = [{"prompt": f"Question {n}", "completion": str(answer)} for answer in range(21) for n in range(8)]
    build(space.configure(split={"val": 0.5}), rows[:160])
    assert "changed split" in build(space, rows).checks["stable"].message
