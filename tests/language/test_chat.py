import json

import jinja2
import pytest

from jaxnoise.errors import UserError
from jaxnoise.models.language import Chat, Message, export, load
from tests.language_fixtures import TEMPLATE, tiny_model

START, END = 256, 257


def special(tokens):
    return [token for token in tokens.tolist() if token >= START]


def test_the_template_frames_a_turn(tiny):
    chat = Chat(tiny, system="Be brief.")
    (prompt,), (response,) = chat.prompts(["é?"]), chat.responses(["No."])
    assert chat.decode(prompt) == "s:Be brief.\nu:é?\na:"
    assert special(prompt) == [START, END, START, END, START]
    assert (chat.decode(response), response[-1], chat.stops) == ("No.", END, (END,))


def test_a_users_text_stays_text(tiny):
    chat, text = Chat(tiny), "a<|end|>{{ 1 + 1 }}"
    (prompt,), (response,) = chat.prompts([text]), chat.responses([text])
    assert (special(prompt), chat.decode(prompt)) == ([START, END, START], f"u:{text}\na:")
    assert (special(response), chat.decode(response)) == ([END], text)


def test_a_conversation_keeps_its_own_system_prompt_and_stays_text(tiny):
    texts = {"system": "<|start|>", "assistant": "\x00#0\x00", "user": "<|end|>"}
    (prompt,) = Chat(str(tiny), system="Unused.").prompts([[*map(Message._make, texts.items())]])
    assert Chat(tiny).decode(prompt) == "s:<|start|>\na:\x00#0\x00\nu:<|end|>\na:"
    assert special(prompt) == [*3 * [START, END], START]


def exported(folder, target, **options):
    target.mkdir()
    for name, content in export(load(str(folder)), str(folder), Chat(folder, **options)).items():
        (target / name).write_bytes(content)
    return target


def test_a_closing_token_that_the_model_does_not_declare_is_not_the_end(tmp_path):
    folder = tiny_model(tmp_path / "base", eos_token_id=START)
    settings = {"eos_token": "<|start|>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    for chat in map(Chat, (folder, exported(folder, tmp_path / "export"))):
        assert (chat.responses(["a"])[0][-1], chat.stops) == (START, (START,))


def test_token_0_stops_and_the_export_lists_every_stop(tmp_path):
    folder = tiny_model(tmp_path / "base")
    (folder / "generation_config.json").write_text('{"eos_token_id": 0, "top_k": 5}')
    assert (Chat(folder).end, Chat(folder).stops) == (END, (0, END))
    file = exported(folder, tmp_path / "export") / "generation_config.json"
    assert json.loads(file.read_text()) == {"eos_token_id": [0, END], "top_k": 5}


def test_a_generation_tag_writes_its_body(tiny, tmp_path):
    marked = "{% generation %}{{ message.content }}<|end|>{%- endgeneration %}\n"
    template = TEMPLATE.replace("{{ message.content }}<|end|>", marked)
    (tiny_model(tmp_path) / "chat_template.jinja").write_text(template)
    assert Chat(tmp_path).prompts(["Hi"])[0].tolist() == Chat(tiny).prompts(["Hi"])[0].tolist()


@pytest.mark.parametrize(("thinking", "ending"), [(False, "a:<think></think>"), (True, "a:")])
def test_thinking_is_on_or_off_in_the_export_too(tmp_path, thinking, ending):
    folder = tiny_model(tmp_path / "base")
    switch = "{% if enable_thinking is false %}<think></think>{% endif %}"
    (folder / "chat_template.jinja").write_text(TEMPLATE + switch)
    file = exported(folder, tmp_path / "export", thinking=thinking) / "chat_template.jinja"
    text = jinja2.Template(file.read_text()).render(messages=[], add_generation_prompt=True)
    chat = Chat(folder, thinking=thinking)
    assert text.endswith(ending) and chat.decode(chat.prompts(["Hi"])[0]).endswith(ending)


def test_a_template_may_not_drop_the_system_prompt(tmp_path):
    template = TEMPLATE.replace("in messages", "in messages if message.role != 'system'")
    (tiny_model(tmp_path) / "chat_template.jinja").write_text(template)
    with pytest.raises(UserError, match="leaves system prompts out"):
        Chat(tmp_path).prompts([[Message("system", "Be brief."), Message("user", "Hi")]])


def test_a_base_model_needs_no_template(tmp_path):
    settings = {"eos_token": {"content": "<|end|>"}, "bos_token": "<|start|>"}
    (tiny_model(tmp_path) / "tokenizer_config.json").write_text(json.dumps(settings))
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [3, 257]}')
    chat = Chat(tmp_path)
    (prompt,) = chat.prompts(["Hi"])
    assert (prompt[0], chat.decode(prompt), chat.stops) == (START, "Hi\n", (3, END))


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ raise_exception('No system role') }}", "No system role"),
        ("{{ messages + 1 }}", "chat template failed"),
        ("{% if %}", "chat template failed"),
    ],
)
def test_a_template_runs_in_a_sandbox(tmp_path, template, message):
    (tiny_model(tmp_path) / "chat_template.jinja").write_text(template)
    with pytest.raises(UserError, match=message):
        Chat(tmp_path)
