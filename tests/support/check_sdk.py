"""Holds what passed between pramen and a mock to the vendors' own SDKs.

Standard input is a JSON list of pairs: a type's name, and a value that must be one, with no unknown key.
"""

import email
import inspect
import json
import pkgutil
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any, get_args

from pydantic import TypeAdapter


@cache
def adapter(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(pkgutil.resolve_name(name))


def exhaust(value: Any) -> None:
    """Pydantic checks the items of an Iterable only as they are read."""
    if isinstance(value, (dict, list, Iterator)):
        for item in value.values() if isinstance(value, dict) else value:
            exhaust(item)


@cache
def bedrock() -> Any:
    import botocore.session

    return botocore.session.get_session().get_service_model("bedrock-runtime")


def check_bedrock(shape: str, value: dict[str, Any]) -> None:
    from botocore.validate import validate_parameters

    in_path = {"modelId": "m"} if shape == "ConverseRequest" else {}
    validate_parameters(value | in_path, bedrock().shape_for(shape))
    assert value.get("stopReason", "end_turn") in bedrock().shape_for("StopReason").enum


def check_signature(path: str, headers: dict[str, str], body: str) -> None:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    fields = dict(field.split("=") for field in headers["authorization"].split(" ", 1)[1].split(", "))
    signed = {name: headers[name] for name in fields["SignedHeaders"].split(";")}
    request = AWSRequest("POST", f"http://{headers['host']}{path}", signed, body.encode())
    request.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(Credentials("id", "secret"), bedrock().signing_name, "eu-west-1")
    expected = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    assert (fields["Signature"], fields["Credential"]) == (expected, signer.scope(request))


def check_headers(provider: str, path: str, headers: dict[str, str], body: str) -> None:
    assert headers["content-type"] == "application/json"
    if provider == "anthropic":
        from anthropic._client import ANTHROPIC_API_VERSION

        assert headers["anthropic-version"] == ANTHROPIC_API_VERSION
    if headers.get("authorization", "").startswith("AWS4"):
        check_signature(path, headers, body)


def check_upload(content_type: str, body: str, file: str) -> None:
    form = email.message_from_string(f"Content-Type: {content_type}\r\n\r\n{body}")
    parts = {part.get_param("name", header="content-disposition"): part for part in form.get_payload()}
    assert not form.defects and parts["file"].get_filename().endswith(".jsonl")
    assert {name: part.get_payload() for name, part in parts.items()} == {"purpose": "batch", "file": file}


def check_current_model(model: str) -> None:
    """The SDK lists OpenAI's models, and names those that are to be shut down in the docstring of `model`."""
    from openai.types import ChatModel
    from openai.types.chat import completion_create_params

    assert model in get_args(ChatModel)
    assert f'"{model}"' not in inspect.getsource(completion_create_params).split("Deprecated values:")[1]


def check(name: str, value: dict[str, Any]) -> None:
    if name == "headers":
        check_headers(**value)
    elif name == "current model":
        check_current_model(**value)
    elif name == "upload":
        check_upload(**value)
    elif name.startswith("botocore."):
        check_bedrock(name.removeprefix("botocore."), value)
    else:
        if name == "ollama._types.ChatRequest":
            # The server has these two (ChatRequest in its api/types.go), and its Python client does not.
            assert (value.pop("truncate"), value.pop("shift")) == (False, False)
        exhaust(adapter(name).validate_python(value, extra="forbid"))


traffic: list[tuple[str, dict[str, Any]]] = json.load(sys.stdin)
assert traffic, "nothing passed"
for type_name, sample in traffic:
    try:
        check(type_name, sample)
    except Exception as error:
        sys.exit(f"not a {type_name}: {json.dumps(sample)}\n{error!r}")
