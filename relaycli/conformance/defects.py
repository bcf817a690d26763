"""The defects that probes look for: what each one breaks, and how to fix it.

Those that show in a single reply are in `replies/defects.py`.
"""

from relaycli.conformance.findings import Defect
from relaycli.conformance.replies.defects import TOOL_PARSER_FIXES

_TEMPLATE_FIX = "Serve the model with a chat template that renders every kind of message."

CALL_FAILED = Defect(
    "A valid request ends in an error",
    "fail",
    "Every request of this kind.",
    "The server's log should give the cause.",
)
REQUEST_REFUSED = Defect(
    "A valid request is refused",
    "worked-around",
    "Other clients get the error. relay changes the request and sends it again.",
    "Accept it on the server, or make the same change in the client.",
)

# What reaches the model

PROMPT_IGNORED = Defect(
    "The reply does not depend on the prompt",
    "fail",
    "Every request.",
    "Check that a model is loaded, and that no cache or mock stands before it.",
)
MESSAGE_DROPPED = Defect(
    "A message does not reach the model",
    "fail",
    "The model answers without it, and no error says so.",
    _TEMPLATE_FIX,
    {"ollama": "Give the Modelfile a TEMPLATE that ranges over .Messages, in every role."},
)
TEXT_DAMAGED = Defect(
    "Characters outside ASCII are damaged",
    "fail",
    "Names, other languages and emoji.",
    "Use UTF-8 throughout, and hold a character back until all its bytes are generated.",
)
PROMPT_CUT = Defect(
    "A long prompt is cut with no error",
    "fail",
    "The model answers from a part of its input, and the reply looks complete.",
    "Give the server a longer context, and have it refuse what does not fit.",
    {
        "ollama": "Start Ollama with a larger OLLAMA_CONTEXT_LENGTH, or set the model's num_ctx.",
        "llama.cpp": "Start llama-server with a larger --ctx-size, and --no-context-shift.",
        "lm-studio": "Load the model with a longer context, and set its overflow policy to stop.",
    },
)
FILE_DROPPED = Defect(
    "A file does not reach the model",
    "fail",
    "The model makes up what the file shows.",
    "Serve a model that reads such files, or leave the kind out of the profile's `accepts`.",
)

# Limits

LIMIT_IGNORED = Defect(
    "The token limit is ignored",
    "fail",
    "Nothing bounds the time or the cost of a reply.",
    "Have the server stop at the limit, in both max_tokens and max_completion_tokens.",
)
OTHER_LIMIT_IGNORED = Defect(
    "One of the two token-limit fields is ignored",
    "worked-around",
    "Clients that send this field get replies of any length. relay sends the other.",
    "Send the other field from the client.",
)
CUT_HIDDEN = Defect(
    "A reply that was cut is reported complete",
    "fail",
    "Half an answer passes for a whole one.",
    "Have the server give the stop reason length, max_tokens or max_output_tokens.",
)
STOP_IGNORED = Defect(
    "Stop sequences are ignored",
    "worked-around",
    "Clients get the sequence, and pay for whatever follows it. relay cuts the text itself.",
    "Have the server end the text before the sequence, or cut it in the client.",
)

# Tools and schemas

TOOLS_REFUSED = Defect(
    "Requests with tools are refused",
    "fail",
    "Every agent, and every client that asks for a schema as a tool.",
    "Turn on the server's tool parser, with a chat template that has tools.",
    TOOL_PARSER_FIXES,
)
TOOLS_DROPPED = Defect(
    "Tools do not reach the model",
    "fail",
    "Agents never call a tool, and no error says why.",
    "Serve the model with a chat template that has tools.",
    TOOL_PARSER_FIXES,
)
CHOICE_IGNORED = Defect(
    "tool_choice is ignored",
    "fail",
    "Clients that force a call, as many do to get a schema, get text or another tool.",
    "Have the server constrain the reply. A client can ask for a response format instead.",
    {
        "llama.cpp": 'llama-server takes no named tool. Offer that tool alone, with "required".',
        "ollama": "Ollama has no tool_choice. Have the client ask for a response format instead.",
    },
)
NO_CALL_IGNORED = Defect(
    "A tool is called although tool_choice is none",
    "worked-around",
    "Agents that ask for a final answer get another call. relay leaves the tools out.",
    "Leave the tools out of such a request.",
)
ONE_CALL_IGNORED = Defect(
    "Parallel calls cannot be turned off",
    "worked-around",
    "Clients that expect one call lose the others. relay takes any number.",
    "Have the client answer every call in a reply.",
)
ARGUMENTS_OFF_SCHEMA = Defect(
    "A strict tool's arguments are off their schema",
    "fail",
    "Tools run on values that their schema rules out, unless the client validates them.",
    "Have the server constrain arguments to the schema, or validate them in the client.",
)
SCHEMA_NOT_ENFORCED = Defect(
    "The response format's schema is not enforced",
    "fail",
    "Clients that parse the reply raise an error, or take a wrong value.",
    "Turn on the server's constrained decoding, or validate and retry in the client.",
)
SCHEMA_NOT_SHOWN = Defect(
    "The model is not shown the schema",
    "fail",
    "The descriptions of fields have no effect, so the model guesses what they mean.",
    "Put the schema in the prompt as well.",
)

# Streams, usage and errors

NOT_INCREMENTAL = Defect(
    "The stream arrives all at once",
    "fail",
    "Users see nothing until the reply is whole, and idle timeouts can end a long one.",
    "Turn off buffering in the server and any proxy, such as nginx's proxy_buffering.",
)
STREAM_DIFFERS = Defect(
    "The stream loses or repeats text",
    "fail",
    "Streamed answers are wrong, and no error says so.",
    "Have the server send each piece of text exactly once.",
)
USAGE_WRONG = Defect(
    "Token counts are wrong",
    "fail",
    "Costs, budgets and the trimming of histories.",
    "Have the server count the prompt and the reply with the model's tokenizer.",
)
ANY_NAME_SERVED = Defect(
    "Any model name is served",
    "pass",
    "A mistyped name gets an answer. The reply does name the model that gave it.",
    "None is needed for a server of one model.",
)
UNKNOWN_MODEL_MISHANDLED = Defect(
    "A model that does not exist is not refused",
    "fail",
    "A mistyped name goes unseen, or is retried as an outage.",
    "Have the server answer 404, or name the model that really answers.",
)
NOT_CANCELLED = Defect(
    "A cancelled call goes on",
    "fail",
    "It is paid for to its end, and holds up other calls.",
    "Have the back end stop when its client leaves.",
)
