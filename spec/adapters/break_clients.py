"""Shows that the adapters grade their clients, and do none of the clients' work.

It breaks each client's text, history and tool loop in turn, and counts the cases that the client
then no longer passes. The status is 1 if a break costs no case. Run it from a checkout; it installs
the clients as scoreboard.py does. A break is made as a file is loaded, so no file is changed.
"""

import json
import sys
from urllib.parse import quote

from scoreboard import ADAPTERS, HERE, Clients, argument_parser

# For each client and part: the end of a file's path, a piece of its source, and what replaces that.
# With no piece, the replacement is added to the end of the file. Each break is made where the
# client hands its work to its users, since an adapter could get round nothing deeper than that.
BREAKS = {
    "gemini_ref": {
        "text": (
            "gemini_ref/__init__.py",
            "",
            "Reply.text = property(lambda reply: 'WRONG', lambda reply, text: None)",
        ),
        "history": (
            "gemini_ref/_client.py",
            "",
            "Client.chat = lambda *args, chat=Client.chat, **options: type('Forgetful', (), "
            "{'__getattr__': lambda self, name: getattr(chat(*args, **options), name)})()",
        ),
        "tool loop": (
            "gemini_ref/_chat/results.py",
            "",
            "tool_result = lambda call, *_, real=tool_result, **__: real(call, 'WRONG')",
        ),
    },
    "google-genai": {
        "text": ("google/genai/types.py", "return self._get_text()", "return 'WRONG'"),
        "history": ("genai/chats.py", "self._curated_history.extend(output_contents)", "pass"),
        "tool loop": (
            "genai/_extra_utils.py",
            "'result': invoke_function_from_dict_args(args, func)",
            "'result': 'WRONG'",
        ),
    },
    # It has no chat object and no loop, so what breaks is how it sends their messages.
    "litellm": {
        "text": (
            "gemini/vertex_and_google_ai_studio_gemini.py",
            'chat_completion_message["content"] = content',
            'chat_completion_message["content"] = "WRONG"',
        ),
        "history": (
            "vertex_ai/gemini/transformation.py",
            'ContentType(role="model", parts=assistant_content)',
            'ContentType(role="model", parts=[{"text": "WRONG"}])',
        ),
        "tool loop": ("prompt_templates/factory.py", "response=response_data", "response={}"),
    },
    "pydantic-ai": {
        "text": (
            "pydantic_ai/run.py",
            "",
            "AgentRunResult.output = property(lambda result: 'WRONG', lambda result, value: None)",
        ),
        "history": (
            "pydantic_ai/run.py",
            "return self._state.message_history",
            "return self._state.message_history[-1:]",
        ),
        "tool loop": (
            "pydantic_ai/toolsets/function.py",
            "return await tool.call_func(tool_args, ctx)",
            "return 'WRONG'",
        ),
    },
    "langchain-google-genai": {
        "text": ("messages/base.py", "TextAccessor(text_value)", "TextAccessor('WRONG')"),
        "history": (
            "langchain_google_genai/chat_models.py",
            'if role == "model" and not parts:',
            'parts = [] if role == "model" else parts\n        if role == "model":',
        ),
        "tool loop": (
            "prebuilt/tool_node.py",
            "response = tool.invoke(call_args, config)",
            "response = ToolMessage('WRONG', name=call['name'], tool_call_id=call['id'])",
        ),
    },
    "any-llm": {
        "text": ("gemini/utils.py", '"content": text_content,', '"content": "WRONG",'),
        "history": ("gemini/utils.py", 'role="model", parts=parts', 'role="model", parts=[]'),
        "tool loop": ("gemini/utils.py", "=_normalize_tool_response(content)", "={}"),
    },
    "llm-gemini": {
        "text": ("llm_gemini.py", "chunk=text,", "chunk='WRONG',"),
        "history": ("llm_gemini.py", 'if msg.role == "system":', 'if msg.role != "user":'),
        "tool loop": ("llm_gemini.py", '{"output": part.output}', "{}"),
    },
    "@google/genai": {
        "text": ("node/index.mjs", "return anyTextPartText ? text : undefined;", "return 'WRONG';"),
        "history": ("node/index.mjs", "this.history.push(...outputContents);", ""),
        "tool loop": ("node/index.mjs", "callableTool.callTool(response.functionCalls)", "[]"),
    },
    "@ai-sdk/google": {
        "text": ("ai/dist/core-5e1972c3.js", "return this.finalStep.text;", "return 'WRONG';"),
        "history": (
            "ai/dist/core-5e1972c3.js",
            "get responseMessages() {",
            "get responseMessages() { return [];",
        ),
        "tool loop": (
            "ai/dist/core-5e1972c3.js",
            "else output = part.output;",
            "else output = 'WRONG';",
        ),
    },
    "@langchain/google": {
        "text": ("core/dist/messages/base.js", "get text() {", "get text() { return 'WRONG';"),
        "history": (
            "generate_content/messages.js",
            "let parts = [];",
            "if (AIMessage.isInstance(message)) return null; let parts = [];",
        ),
        "tool loop": ("nodes/ToolNode.js", "await invokableTool.invoke(", "(() => 'WRONG')("),
    },
    "@earendil-works/pi-ai": {
        "text": (
            "api/google-generative-ai.js",
            "currentBlock.text += part.text;",
            "currentBlock.text = '?';",
        ),
        "history": ("pi-agent-core/dist/agent.js", "this._state.messages.slice()", "[]"),
        "tool loop": (
            "pi-agent-core/dist/agent-loop.js",
            "return { result, isError: result",
            "return { result: { content: [] }, isError: result",
        ),
    },
    # R has no source to change, so each of these names a function and what replaces it.
    "ellmer": {
        "text": ("ellmer_output", "function(...) 'WRONG'"),
        "history": ("chat_perform", "function(..., turns) real(..., turns = tail(turns, 1))"),
        "tool loop": ("tool_string", "function(...) 'WRONG'"),
    },
}

# Each of these installs a hook that applies one break, given as BREAK.
PYTHON_HOOK = """
import os, runpy, sys
from importlib.machinery import SourceFileLoader

ending, old, new = BREAK
unbroken = SourceFileLoader.get_code

def get_code(loader, name):
    if not loader.path.replace(os.sep, "/").endswith(ending):
        return unbroken(loader, name)
    source = loader.get_source(name)
    source = source.replace(old, new) if old else source + "\\n" + new
    return compile(source, loader.path, "exec")

SourceFileLoader.get_code = get_code
sys.path.insert(0, os.path.dirname(sys.argv[1]))
runpy.run_path(sys.argv[1], run_name="__main__")
"""
NODE_HOOK = """
import { registerHooks } from "node:module";

const [ending, old, replacement] = BREAK;
registerHooks({
  load(url, context, next) {
    const loaded = next(url, context);
    if (!url.endsWith(ending)) return loaded;
    return { ...loaded, source: String(loaded.source).replaceAll(old, replacement) };
  },
});
"""
R_HOOK = """
real <- get("{name}", asNamespace("ellmer"))
assignInNamespace("{name}", {replacement}, "ellmer")
source(commandArgs(TRUE))
"""


def broken(command, fault):
    """Return a command that starts the same adapter, with one break in its client."""
    program, script = command
    if script.suffix == ".mjs":
        hook = NODE_HOOK.replace("BREAK", json.dumps(fault))
        return [program, "--import", f"data:text/javascript,{quote(hook)}", script]
    if script.suffix == ".R":
        lines = R_HOOK.format(name=fault[0], replacement=fault[1]).strip().splitlines()
        return [program, "-e", "; ".join(lines), script]
    return [program, "-c", PYTHON_HOOK.replace("BREAK", repr(fault)), script]


def is_aimed_at(part, call):
    """Say whether a case's call uses that part of a client.

    Only such cases count, so that a break cannot pass for noticed because something else fails.
    """
    options = call.get("options", {})
    if part == "text":
        return call["op"] == "generate" and not options
    if part == "history":
        return len(call.get("messages", [])) > 1
    return "tool_result" in options


def passes(clients, name, command, cases):
    """Return those of the cases that an adapter passes."""
    results = clients.grade(name, command, "--jobs=1", *(f"--case={case}" for case in cases))
    return [result["case"] for result in results if result["status"] == "passed"]


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--client", action="append", choices=ADAPTERS, help="break only this one")
    args = parser.parse_args()
    clients = Clients(args.folder)
    clients.install()
    paths = sorted(HERE.parent.glob("cases/*.json"))
    calls = {path.stem: json.loads(path.read_bytes())["call"] for path in paths}
    aimed = {}
    for part in ("text", "history", "tool loop"):
        aimed[part] = [name for name, call in calls.items() if is_aimed_at(part, call)]

    rows = ["| Client | Text | History | Tool loop |", "| --- | --- | --- | --- |"]
    unnoticed = []
    for client in args.client or ADAPTERS:
        command, cells = clients.adapter(client), [client]
        whole = passes(clients, "whole", command, set().union(*aimed.values()))
        for part, fault in BREAKS[client].items():
            before = [name for name in whole if name in aimed[part]]
            after = passes(clients, f"broken-{part}", broken(command, fault), before)
            cells.append(f"{len(before)} to {len(after)}")
            if len(after) == len(before):
                unnoticed.append(f"the {part} of {client}")
        rows.append(f"| {' | '.join(cells)} |")
    print("Cases passed, before and after each break:", *rows, sep="\n")
    if unnoticed:
        sys.exit(f"No case noticed a break in {', '.join(unnoticed)}.")


if __name__ == "__main__":
    main()
