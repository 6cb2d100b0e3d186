"""SECRET-2: a key that the server echoes in a file's own error stays out of ours."""

import pytest

import gemini_ref as g
from gemini_ref.testing import DUMMY_KEY


def test_a_file_that_could_not_be_processed(gemini, client):
    def fail(sent, total):
        for file in gemini.store.files.values():
            file.update(state="FAILED", error={"code": 400, "message": f"No good for {DUMMY_KEY}"})
        client.files.get = lambda file: gemini.store.files[file["name"]]

    with pytest.raises(g.APIError, match="No good for") as caught:
        client.files.upload(b"x", mime_type="image/png", progress=fail)
    assert DUMMY_KEY not in str(caught.value) + caught.value.message
