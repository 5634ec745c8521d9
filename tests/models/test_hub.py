"""Finding a model, with and without a network. No test here makes a request."""

import json
import types

import huggingface_hub
import pytest
from huggingface_hub import constants, errors
from huggingface_hub.utils import httpx

from jaxnoise.errors import UserError
from jaxnoise.models import hub

COMMIT = "0" * 40
RESPONSE = types.SimpleNamespace(headers={}, request=None)


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def in_cache(cache, present, listed=()):
    """Lays out `lab/model` as the hub's client does. `listed` is what the hub said that it has."""
    repository = cache / "models--lab--model"
    files = {"refs/main": COMMIT} | {f"snapshots/{COMMIT}/{name}": "" for name in present}
    if listed:
        tree = {name: {"size": 0, "blob_id": COMMIT} for name in listed}
        files[f"trees/{COMMIT}.json"] = json.dumps({"format_version": 1, "files": tree})
    for name, content in files.items():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).write_text(content)
    return repository / "snapshots" / COMMIT


def test_a_downloaded_model_needs_no_request(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "model_info", None)
    needed = ["config.json", "model.safetensors", "1_Pooling/config.json"]
    folder = in_cache(tmp_path, needed, [*needed, "onnx/config.json", "pytorch_model.bin"])
    assert hub.locate("lab/model") == folder


def test_what_another_program_downloaded_serves_offline(tmp_path):
    folder = in_cache(tmp_path, ["config.json", "model.safetensors"])
    assert hub.locate("lab/model") == folder


@pytest.mark.parametrize("present", [[], ["config.json"]])
def test_offline_is_one_line(tmp_path, present):
    in_cache(tmp_path, present, ["config.json", "model.safetensors"])
    with pytest.raises(hub.DownloadError, match=r"\A.*lab/model.*HF_HUB_OFFLINE is set.*\Z"):
        hub.locate("lab/model")


@pytest.mark.parametrize(
    ("error", "kind", "remedy"),
    [
        (errors.GatedRepoError("no", response=RESPONSE), UserError, "Accept its licence"),
        (errors.RepositoryNotFoundError("no", response=RESPONSE), UserError, "Check the spelling"),
        (errors.HfHubHTTPError("down\nnow", response=RESPONSE), hub.DownloadError, "down now"),
        (httpx.ConnectTimeout("timed out"), hub.DownloadError, "give a folder"),
        (httpx.ProxyError("403"), hub.DownloadError, "give a folder"),
    ],
)
def test_failures_name_the_remedy(monkeypatch, error, kind, remedy):
    def refuse(name, *, timeout):
        raise error

    monkeypatch.setattr(huggingface_hub, "model_info", refuse)
    with pytest.raises(kind, match=remedy):
        hub.locate("lab/model")


def test_a_name_that_the_hub_cannot_have_is_refused():
    with pytest.raises(UserError, match="neither a folder nor a model"):
        hub.locate("my models/text/v2")
