"""The three clients under test, each doing the same jobs in its own way.

Run as `clients.py NAME URL`, it makes one request, and then does a job for each line of input.
"""

import json
import sys


class Floor:
    """The least that works: `read1`, a linear split on line ends, `json.loads`, and no checks.

    Declarations and schemas are written beforehand, as someone with no library would have them.
    """

    def __init__(self, url):
        import urllib3

        self.url, self.pool = url, urllib3.PoolManager()
        self.headers = {"x-goog-api-key": "dummy", "content-type": "application/json"}

    def lines(self, model, request):
        target = f"{self.url}/v1beta/models/{model}:streamGenerateContent?alt=sse"
        body = json.dumps(request).encode()
        response = self.pool.request(
            "POST", target, body=body, headers=self.headers, preload_content=False
        )
        pieces = []
        while data := response.read1(65_536):
            if b"\n" not in data:
                pieces.append(data)
                continue
            *lines, tail = data.split(b"\n")
            lines[0] = b"".join([*pieces, lines[0]])
            pieces = [tail]
            yield lines

    def stream(self, model, contents, **more):
        for lines in self.lines(model, {"contents": contents, **more}):
            for line in lines:
                if line.startswith(b"data: "):
                    yield json.loads(line[6:])["candidates"][0]["content"]["parts"][0]["text"]

    def message(self, model, contents, **more):
        (lines,) = self.lines(model, {"contents": contents, **more})
        return json.loads(lines[0][6:])["candidates"][0]["content"]

    def with_tools(self, model, contents, functions, declarations):
        return self.message(model, contents, tools=[{"functionDeclarations": declarations}])

    def with_schema(self, model, contents, kind, schema):
        config = {"responseMimeType": "application/json", "responseJsonSchema": schema}
        return self.message(model, contents, generationConfig=config)

    def with_media(self, model, data):
        import base64

        inline = {"mimeType": "video/mp4", "data": base64.b64encode(data).decode()}
        parts = [{"inlineData": inline}, {"text": "Describe it."}]
        return self.message(model, [{"role": "user", "parts": parts}])

    def continue_saved(self, model, saved, **more):
        history = json.loads(saved)
        history.append({"role": "user", "parts": [{"text": "Go on."}]})
        history.append(self.message(model, history, **more))
        return json.dumps(history)

    def chat_round(self, model, function, declaration):
        tools = [{"functionDeclarations": [declaration]}]
        history = [{"role": "user", "parts": [{"text": "Go."}]}]
        history.append(self.message(model, history, tools=tools))
        results = []
        for part in history[-1]["parts"]:
            call = part["functionCall"]
            answer = {"name": call["name"], "response": {"output": function(**call["args"])}}
            results.append({"functionResponse": {**answer, "id": call["id"]}})
        return self.message(model, [*history, {"role": "user", "parts": results}], tools=tools)

    def parser(self, model, contents, row):
        text = "".join(self.stream(model, contents))
        if hasattr(row, "model_validate"):
            import pydantic

            adapter = pydantic.TypeAdapter(list[row])
            return lambda: adapter.validate_json(text)
        return lambda: [row(**fields) for fields in json.loads(text)]

    def upload(self, path):
        start = {**self.headers, "x-goog-upload-command": "start"}
        target = self.pool.request("POST", f"{self.url}/upload/v1beta/files", b"{}", headers=start)
        with open(path, "rb") as file:
            while piece := file.read(8 * 2**20):
                command = "upload" if file.peek(1) else "upload, finalize"
                headers = {"x-goog-upload-command": command}
                url = target.headers["x-goog-upload-url"]
                answer = self.pool.request("POST", url, piece, headers=headers)
        return answer.json()


class Ours:
    def __init__(self, url):
        import gemini_ref

        self.g, self.client = gemini_ref, gemini_ref.Client("dummy", url)

    def stream(self, model, contents):
        return self.client.stream(model, contents).iter_text()

    def with_tools(self, model, contents, functions, declarations):
        return self.client.generate(model, contents, tools=functions).text

    def with_schema(self, model, contents, kind, schema):
        return self.client.generate(model, contents, response_schema=kind).text

    def with_media(self, model, data):
        return self.client.generate(model, [self.g.part(data, "video/mp4"), "Describe it."]).text

    def continue_saved(self, model, saved):
        chat = self.client.chat(model, history=json.loads(saved))
        chat.send("Go on.")
        return json.dumps(chat.history)

    def chat_round(self, model, function, declaration):
        return self.client.chat(model, tools=[function]).send("Go.").text

    def parser(self, model, contents, row):
        reply = self.client.generate(model, contents)
        return lambda: reply.json(list[row])

    def upload(self, path):
        return self.client.files.upload(path)


class GoogleGenai:
    def __init__(self, url):
        from google import genai

        self.types = genai.types
        self.client = genai.Client(api_key="dummy", http_options={"base_url": url})

    def stream(self, model, contents, **config):
        call = self.client.models.generate_content_stream
        for chunk in call(model=model, contents=contents, config=config or None):
            yield chunk.text

    def with_tools(self, model, contents, functions, declarations):
        manual = {"automatic_function_calling": {"disable": True}}
        return list(self.stream(model, contents, tools=functions, **manual))

    def with_schema(self, model, contents, kind, schema):
        config = {"response_mime_type": "application/json", "response_schema": kind}
        return list(self.stream(model, contents, **config))

    def with_media(self, model, data):
        part = self.types.Part.from_bytes(data=data, mime_type="video/mp4")
        return list(self.stream(model, [part, "Describe it."]))

    def continue_saved(self, model, saved):
        chat = self.client.chats.create(model=model, history=json.loads(saved))
        list(chat.send_message_stream("Go on."))
        history = chat.get_history()
        return json.dumps([each.model_dump(mode="json", exclude_none=True) for each in history])

    def chat_round(self, model, function, declaration):
        chat = self.client.chats.create(model=model, config={"tools": [function]})
        return list(chat.send_message_stream("Go."))

    def parser(self, model, contents, row):
        """It parses while it builds a response, so that step is timed, on a body already read."""
        content = {"parts": [{"text": "".join(self.stream(model, contents))}]}
        arguments = {"kwargs": {"config": {"response_schema": list[row]}}}
        build = self.types.GenerateContentResponse._from_response
        return lambda: build(response={"candidates": [{"content": content}]}, **arguments).parsed

    def upload(self, path):
        return self.client.files.upload(file=path)


if __name__ == "__main__":
    client = globals()[sys.argv[1]](sys.argv[2])
    assert list(client.stream("events-1", [{"role": "user", "parts": [{"text": "Hello"}]}]))
    for line in sys.stdin:
        import work

        print(work.measure(client, *json.loads(line)), flush=True)
