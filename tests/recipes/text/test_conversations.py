"""What is learned of conversations with tools, thoughts and weights."""

import json

import pytest
from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

from tests.support.workspace import Workspace

# As reasoning models' templates do, it writes thoughts in the last turn only.
TEMPLATE = (
    "{% for tool in tools or [] %}[{{ tool.name }}]{% endfor %}"
    "{% for m in messages if m.role in ('system', 'user', 'assistant', 'tool') %}{{ m.role[0] | upper }}:"
    "{% if loop.last and m.role == 'assistant' %}({{ m.reasoning_content }}){% endif %}{{ m.content.split(')')[-1] }}"
    "{% for call in m.tool_calls or [] %}<{{ call.function.name }}>{% endfor %}${% endfor %}"
    "{{ 'A:' * add_generation_prompt }}"
)
CALL = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "f"}}]}


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def shared(*turns):
    return [{"from": role, "value": value} for role, value in turns]


@pytest.fixture
def space(tmp_path):
    backend = Tokenizer(models.BPE({chr(code): code for code in range(128)}, []))
    backend.decoder = decoders.Fuse()
    PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="$", chat_template=TEMPLATE).save_pretrained(
        tmp_path / "letters"
    )
    return Workspace(tmp_path, recipe="text", options={"tokenizer": "letters"}, split={"val": 0})


def learned(space, row):
    """The input and the labels."""
    (space.source / "a.jsonl").write_text(json.dumps(row))
    space.build()
    batch = space.read()
    return ["".join(chr(each) if each >= 0 else "_" for each in batch[name][0]) for name in ("input_ids", "labels")]


@pytest.mark.parametrize(
    "row",
    [
        {"tools": [{"name": "f"}], "messages": [said("user", "q"), CALL, said("tool", "5"), said("assistant", "a")]},
        {
            "tools": [{"name": "f"}],
            "messages": [
                said("user", "q"),
                said("assistant", "", function_call={"name": "f"}),
                said("function", "5"),
                said("assistant", "a"),
            ],
        },
        {
            "tools": '[{"name": "f"}]',
            "conversations": shared(
                ("human", "q"), ("function_call", '{"name": "f"}'), ("observation", "5"), ("gpt", "a")
            ),
        },
    ],
)
def test_tools_reach_the_template_and_calls_are_learned(space, row):
    assert learned(space, row) == ["[f]U:q$A:<f>$T:5$A:()a$", "_________<f>$______()a$"]


def test_an_earlier_answer_is_learned_without_the_thoughts_that_its_template_drops(space):
    last = said("assistant", "b", reasoning_content="so")
    messages = [said("developer", "d"), said("user", "q"), said("assistant", "(hm)a"), said("user", "r"), last]
    assert learned(space, {"messages": messages}) == ["S:d$U:q$A:a$U:r$A:(so)b$", "__________a$______(so)b$"]


@pytest.mark.parametrize(("tokenizer", "expected"), [("letters", "()b$"), ("bytes", " b\u0100")])
def test_an_answer_of_weight_0_is_read_and_not_learned(space, tokenizer, expected):
    messages = [
        said("user", "q"),
        said("assistant", "x", weight=0),
        said("user", "r"),
        said("assistant", "b", weight=1),
    ]
    text, labels = learned(space.configure(options={"tokenizer": tokenizer}), {"messages": messages})
    assert ("x" in text, labels.lstrip("_")) == (True, expected)


def test_a_message_that_the_template_leaves_out_fails_its_row(space):
    row = {"messages": [said("narrator", "once"), said("user", "q"), said("assistant", "a")]}
    (space.source / "a.jsonl").write_text(json.dumps(row))
    assert "leaves out the role 'narrator'" in space.blocked("failure_count")


@pytest.mark.parametrize("tools", [["search"], "hammer", []])
def test_a_column_of_tools_that_holds_no_schemas_is_passed_over(space, tools):
    assert learned(space, {"tools": tools, "prompt": "q", "completion": "a"})[0] == "U:q$A:()a$"


def test_diff_sees_a_turn_that_is_no_longer_learned_and_new_indentation(space):
    def chat(**more):
        return {
            "messages": [said("user", "a"), said("assistant", "b", **more), said("user", "c"), said("assistant", "d")]
        }

    space.configure(checks={"max_shrink": 1})
    for rows in ((chat(), chat(weight=0)), ({"text": "a\n  b\nc"}, {"text": "a\n b\n c"})):
        for row in rows:
            learned(space, row)
        assert space.report("diff", "data")["records"]["changed"]["first"] == ["a.jsonl:1"]


@pytest.mark.parametrize(("options", "year"), [({}, "2025"), ({"template_date": "1999-12-31"}, "1999")])
def test_a_template_gets_its_date_from_the_options_and_not_from_the_clock(space, options, year):
    (space.root / "letters/chat_template.jinja").write_text("{{ strftime_now('%Y') }}" + TEMPLATE)
    space.configure(options={"tokenizer": "letters", **options})
    assert learned(space, {"prompt": "a", "completion": "b"})[0].startswith(f"{year}U:a")


def test_a_tokenizer_that_splits_special_tokens_is_another_one(space):
    learned(space, {"text": "a"})
    path = space.root / "letters/tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"split_special_tokens": True}))
    assert space.build().encoded == 1
