"""Runs google-genai against the simulator, so that an independent client keeps it honest.

It is a script and not a test, because the test suite does not depend on google-genai.
"""

import io

from google import genai

from gemini_ref.testing import DUMMY_KEY, Simulator

MODEL = "gemini-3.8-flash"


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


with (
    Simulator() as gemini,
    genai.Client(api_key=DUMMY_KEY, http_options={"base_url": gemini.url}) as client,
):
    gemini.call("add", a=1, b=2)
    gemini.reply("It is three, as you thought.")
    chat = client.chats.create(model=MODEL, config={"tools": [add]})
    assert chat.send_message("Sum?").text == "It is three, as you thought."

    answer = gemini.long_answer(200_000, prompt_tokens=1_000)
    config = {"max_output_tokens": 262_144}
    chunks = list(
        client.models.generate_content_stream(model="gemini-4-argon", contents="Go", config=config)
    )
    assert "".join(chunk.text or "" for chunk in chunks) == answer.text
    assert chunks[-1].usage_metadata.prompt_token_count == 397_216

    file = client.files.upload(file=io.BytesIO(bytes(9_000_000)), config={"mime_type": "video/mp4"})
    assert client.files.get(name=file.name).state == "ACTIVE"
    cache = client.caches.create(model=MODEL, config={"contents": [file], "ttl": "60s"})
    reply = client.models.generate_content(
        model=MODEL, contents="Hi", config={"cached_content": cache.name}
    )
    assert reply.usage_metadata.cached_content_token_count == cache.usage_metadata.total_token_count
    client.caches.update(name=cache.name, config={"ttl": "90s"})
    client.caches.delete(name=cache.name)
    assert not list(client.caches.list()) and len(list(client.models.list())) > 10
print("google-genai agrees with the simulator")
