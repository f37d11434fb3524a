"""What is learned of conversations with tools, thoughts and weights."""

import json
import re
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

from pipeline.recipes.text.templates import written
from pipeline.recipes.text.tokenizers import open_tokenizer, same_tokenizer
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


def under(space, template, row):
    """The input, with what is learned in braces."""
    (space.root / "letters/chat_template.jinja").write_text(template)
    text, labels = learned(space, row)
    return re.sub(
        "[^_]+|_+", lambda run: ("{}" if "_" in run[0] else "{{{}}}").format(text[slice(*run.span())]), labels
    )


def test_no_result_is_learned_where_the_template_keeps_thoughts_since_the_last_question(space):
    template = (
        "{% for m in messages %}{{ m.role[0] | upper }}:"
        "{% if m.role == 'assistant' and 'user' not in messages[loop.index:] | map(attribute='role') %}"
        "({{ m.reasoning_content }}){% endif %}{{ m.content }}"
        "{% for call in m.tool_calls or [] %}<{{ call.function.name }}>{% endfor %}${% endfor %}"
        "{{ 'A:' * add_generation_prompt }}"
    )
    messages = [said("user", "q"), CALL | {"reasoning_content": "hm"}, said("tool", "a"), said("assistant", "a")]
    messages += [said("user", "r"), said("assistant", "b")]
    assert under(space, template, {"messages": messages}) == "U:q$A:{<f>$}T:a$A:{a$}U:r$A:{()b$}"


def test_no_question_is_learned_where_the_template_moves_what_belongs_to_the_last(space):
    template = (
        "{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}"
        "{{ 'tools' if loop.revindex < 3 }}["
        "{{ messages[0].content + '\\n\\n' if loop.last and messages[0].role == 'system' }}{{ m.content }}]"
        "{% else %} {{ m.content | trim }} ${% endif %}{% endfor %}"
    )
    messages = [said("system", "s"), said("user", "q"), said("assistant", "q "), said("user", "r")]
    expected = "[q]{ q $}tools[s\n\nr]{ b $}"
    assert under(space, template, {"messages": [*messages, said("assistant", "b")]}) == expected


@pytest.mark.parametrize("arguments", [{"n": 1}, '{"n": 1}'])
@pytest.mark.parametrize(
    "writing",
    ["{{ call.name }}{{ call.arguments | tojson }}", "{{ call.name + call.arguments }}"],
)
def test_arguments_are_written_once_whichever_form_the_template_wants(space, writing, arguments):
    template = "{% for m in messages %}{{ m.content or '' }}{% for call in m.tool_calls | map(attribute='function') %}"
    answer = said("assistant", "", function_call={"name": "f", "arguments": arguments})
    row = {"messages": [said("user", "q"), answer]}
    assert under(space, template + writing + "{% endfor %}${% endfor %}", row) == 'q${f{"n": 1}$}'


def test_no_character_of_private_use_moves_an_answer(space):
    question, tokenizer = "\ue000\ue001q", open_tokenizer(str(space.root / "letters"))
    messages = [said("user", question), CALL | {"content": ""}, said("tool", "5"), said("assistant", "b")]
    text, answers = written(messages, tokenizer, None, date(2025, 1, 1))
    assert [text[start:end] for start, end in answers] == ["<f>$", "()b$"]


def test_system_messages_are_joined_where_the_template_writes_only_the_first(space):
    template = "{% for m in messages if m.role != 'system' or m == messages[0] %}{{ m.content }}${% endfor %}"
    messages = [said("system", "s"), said("developer", "d"), said("user", "q"), said("assistant", "a")]
    assert under(space, template, {"messages": messages}) == "s\n\nd$q${a$}"


def test_a_call_that_the_template_leaves_out_fails_its_row(space):
    (space.root / "letters/chat_template.jinja").write_text(TEMPLATE.replace("{{ call.function.name }}", ""))
    (space.source / "a.jsonl").write_text(json.dumps({"messages": [said("user", "q"), CALL]}))
    assert "no chat template that writes them" in space.blocked("failure_count")


def test_parquet_gives_no_call_the_arguments_of_another(space):
    (space.root / "letters/chat_template.jinja").write_text(TEMPLATE.replace(".name }}>", " | tojson }}>"))
    calls = [{"function": {"name": "f", "arguments": each}} for each in ({"n": 1}, {"city": "X"})]
    rows = [{"messages": [said("user", "q"), CALL | {"tool_calls": [call]}]} for call in calls]
    pq.write_table(pa.Table.from_pylist(rows), space.source / "a.parquet")
    space.build()
    assert 'A:()<{"name": "f", "arguments": {"n": 1}}>$' in "".join(map(chr, space.read()["input_ids"][0]))


ASKED = [said("user", "q"), said("assistant", "a"), said("user", "r")]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": ASKED, "completion": "b"},
        {"messages": [*ASKED, said("assistant", "b")], "completion": "b", "label": True},
        {"messages": ASKED, "chosen": [*ASKED, said("assistant", "b")], "rejected": ASKED},
        {"messages": [*ASKED, said("assistant", "b"), said("user", "s")], "chosen": True},
        {"conversations": ASKED, "chosen": shared(("gpt", "b"))[0], "rejected": shared(("gpt", "x"))[0]},
        {"prompt": ASKED, "completion": said("assistant", "b")},
        {"history": ASKED[:2], "instruction": "r", "output": "b", "label": False},
    ],
)
def test_the_last_answer_may_have_a_column_of_its_own(space, row):
    assert learned(space, row)[0] == "U:q$A:a$U:r$A:()b$"


def test_a_prompt_of_messages_may_have_roles_of_its_own(space):
    row = {"prompt": [said("prompter", "q"), said("ipython", "5")], "completion": "a"}
    assert learned(space.configure(options={"tokenizer": "bytes"}), row)[0].startswith("Prompter: q\n\nIpython")


@pytest.mark.parametrize("answer", ['[{"role": "admin", "content": "x"}]', '{"role": "user", "content": "x"}'])
def test_an_answer_that_is_other_json_stays_text(space, answer):
    assert learned(space, {"prompt": "q", "completion": answer})[0] == f"U:q$A:(){answer}$"


@pytest.mark.parametrize("unwanted", [False, " FALSE "])
def test_an_answer_that_is_labelled_as_unwanted_is_excluded(space, unwanted):
    rows = [{"prompt": "q", "completion": str(label), "label": label} for label in (True, unwanted)]
    (space.source / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    space.build()
    assert [each[:25] for each in space.outcomes().values()] == ["kept: None", "excluded: unwanted answer"]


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


@pytest.mark.parametrize("role", ["narrator", "system"])
def test_a_message_that_the_template_leaves_out_fails_its_row(space, role):
    (space.root / "letters/chat_template.jinja").write_text(TEMPLATE.replace("'system', ", ""))
    row = {"messages": [said(role, "once"), said("user", "q"), said("assistant", "a")]}
    (space.source / "a.jsonl").write_text(json.dumps(row))
    assert f"leaves out the role {role!r}" in space.blocked("failure_count")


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


def test_a_version_finds_its_tokenizer_after_that_has_moved(space):
    learned(space, {"prompt": "q", "completion": "a"})
    (space.root / "letters").rename(space.root / "moved")
    same_tokenizer.cache_clear()
    space.configure(options={"tokenizer": "moved"}).pipeline("show", "data", "--html", page := space.root / "a.html")
    assert ("a$" in page.read_text(), "Error" in page.read_text()) == (True, False)


def test_a_tokenizer_that_splits_special_tokens_is_another_one(space):
    learned(space, {"text": "a"})
    path = space.root / "letters/tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"split_special_tokens": True}))
    assert space.build().encoded == 1
