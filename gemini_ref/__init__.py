"""A small, blocking reference client for Google's Gemini API.

import gemini_ref as g

reply = g.Client().generate("gemini-3.8-flash", "Why is the sky blue?").raise_for_stop()
print(reply.text, reply.cost())
"""

from . import pricing, sse, thinking, tools, wire
from ._chat.chat import Chat
from ._chat.results import tool_result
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
from ._turn.events import Done, Event, Part, Progress, Text, Thought
from ._turn.grounding import Citation, Source
from ._turn.reply import Reply, Stop, ToolCall
from ._turn.usage import Usage
from ._version import __version__
from .pricing import Cost

__all__ = [
    "APIError",
    "Chat",
    "Citation",
    "Client",
    "Cost",
    "Done",
    "Event",
    "GeminiError",
    "InvalidRequest",
    "JobStopped",
    "NetworkError",
    "Options",
    "Part",
    "Profile",
    "Progress",
    "ProtocolError",
    "Reply",
    "SchemaError",
    "Source",
    "Stop",
    "StopError",
    "Stream",
    "Tables",
    "Text",
    "Thought",
    "ToolCall",
    "ToolError",
    "Usage",
    "__version__",
    "cost",
    "part",
    "pricing",
    "profile",
    "sse",
    "thinking",
    "thinking_config",
    "tool_result",
    "tools",
    "wire",
]  # fmt: skip
