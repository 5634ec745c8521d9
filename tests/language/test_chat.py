import json

import pytest

from jaxnoise.errors import UserError
from jaxnoise.models.language import Chat
from tests.language_fixtures import tiny_model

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
