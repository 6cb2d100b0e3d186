"""A small, blocking reference client for Google's Gemini API.

Make a `Client`, and call `generate`, `stream`, `chat` or `map` on it:

    import gemini_ref as g

    reply = g.Client().generate("gemini-3.8-flash", "Why is the sky blue?").raise_for_stop()
    print(reply.text)

Every public name is here, or in a module whose name has no underscore. To read the source, start
at `_client.py`, and follow a call through `_request/`, `_http/` and `_turn/`.

Five modules are called leaves: `wire`, `sse`, `response`, `thinking` and `pricing`. Each needs only
the standard library, so it can be copied alone, and the client is built on them.
"""

from typing import TYPE_CHECKING

from . import pricing, response, sse, thinking, tools, wire
from ._client import Client
from ._errors import (
    APIError,
    GeminiError,
    InvalidRequest,
    JobStopped,
    NetworkError,
    ProtocolError,
    SchemaError,
    StopError,
    ToolError,
)
from ._http.stream import Stream
from ._request.media import part
from ._request.options import Options
from ._rules.lookup import cost, thinking_config
from ._rules.profiles import Profile, profile
from ._rules.tables import Tables
from ._turn.citations import Citation, Source
from ._turn.events import (
    Checkpoint,
    Done,
    Event,
    Part,
    Progress,
    Summarized,
    Text,
    Thought,
    ToolResult,
)
from ._turn.reply import Media, Reply, Stop, ToolCall
from ._turn.usage import Usage
from ._version import __version__
from .pricing import Cost

# Chats and jobs are imported when they are first used, so a program without them starts sooner.
_LATE = {
    "Chat": "._chat.chat",
    "tool_result": "._chat.results",
    "Job": "._jobs.job",
    "JobProgress": "._jobs.results",
    "JobResult": "._jobs.results",
    "Plan": "._jobs.results",
}

if TYPE_CHECKING:
    from ._chat.chat import Chat
    from ._chat.results import tool_result
    from ._jobs.job import Job
    from ._jobs.results import JobProgress, JobResult, Plan
else:

    def __getattr__(name: str) -> object:
        if name not in _LATE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        value = globals()[name] = getattr(import_module(_LATE[name], __name__), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LATE})


__all__ = [
    "APIError",
    "Chat",
    "Checkpoint",
    "Citation",
    "Client",
    "Cost",
    "Done",
    "Event",
    "GeminiError",
    "InvalidRequest",
    "Job",
    "JobProgress",
    "JobResult",
    "JobStopped",
    "Media",
    "NetworkError",
    "Options",
    "Part",
    "Plan",
    "Profile",
    "Progress",
    "ProtocolError",
    "Reply",
    "SchemaError",
    "Source",
    "Stop",
    "StopError",
    "Stream",
    "Summarized",
    "Tables",
    "Text",
    "Thought",
    "ToolCall",
    "ToolError",
    "ToolResult",
    "Usage",
    "__version__",
    "cost",
    "part",
    "pricing",
    "profile",
    "response",
    "sse",
    "thinking",
    "thinking_config",
    "tool_result",
    "tools",
    "wire",
]
