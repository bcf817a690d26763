"""The defects that a single reply can show: what each one breaks, and how to fix it."""

from relaycli.conformance.findings import Defect

WIRE_FORMAT = "wire-format"
"""The probe for defects that belong to no other."""

TOOL_PARSER_FIXES = {
    "llama.cpp": "Start llama-server with --jinja, and a --chat-template-file that has tools.",
    "ollama": "Use a model for which `ollama show` lists tools, or add .Tools to its TEMPLATE.",
    "vllm": "Start vLLM with --enable-auto-tool-choice and the model's --tool-call-parser.",
}
_PARSER_FIX = "Use the tool parser and the chat template that were made for this model."

# The reply as a whole

OFF_SHAPE = Defect(
    "Fields are missing or of the wrong type",
    "worked-around",
    "Clients that validate a reply reject it, and others fail where they read the field.",
    "Have the server send these fields as the official SDK's types declare them.",
    probe=WIRE_FORMAT,
)
MINOR_FIELD = Defect(
    "Bookkeeping fields are missing or unusual",
    "pass",
    "Only clients that hold every field to the official SDK's types.",
    "Have the server send these fields as the official SDK's types declare them.",
    probe=WIRE_FORMAT,
)
UNREADABLE = Defect(
    "The reply is not JSON in UTF-8",
    "fail",
    "No client can read it.",
    "Check the server's encoding, and any proxy before it.",
    probe=WIRE_FORMAT,
)
WRONG_FRAMING = Defect(
    "The reply is not framed as its request asked",
    "worked-around",
    "The official SDKs find no events in it, or give a string in place of a reply.",
    "Send a stream as text/event-stream, in named and ended events, and all else as JSON.",
    probe=WIRE_FORMAT,
)
EVENTS_OUT_OF_ORDER = Defect(
    "A stream's events are missing or out of order",
    "worked-around",
    "Clients that assemble a stream may raise an error, miss its end, or get a wrong reply.",
    "Have the server open, fill and close each part of the reply in turn.",
    probe=WIRE_FORMAT,
)
ROLE_REPEATED = Defect(
    "A stream repeats the role",
    "pass",
    'The official Python SDK\'s stream helper joins the copies into "assistantassistant".',
    "Have the client set the role itself before it sends the message back.",
    probe=WIRE_FORMAT,
)
NO_STOP_REASON = Defect(
    "The reply has no stop reason that its format knows",
    "worked-around",
    "Clients cannot tell a whole answer from a cut one.",
    "Have the server end each reply with one of the format's stop reasons.",
    probe=WIRE_FORMAT,
)
ERROR_OFF_SHAPE = Defect(
    "Errors are not in the format's shape",
    "worked-around",
    "Clients show no reason, or take the error for an answer.",
    'Send an error status, and a body like {"error": {"message": "…"}}.',
    probe=WIRE_FORMAT,
)
NO_USAGE = Defect(
    "Usage is missing",
    "fail",
    "Costs and budgets count these calls as free.",
    "Have the server report token counts, in a stream's last events too.",
    probe="usage",
)

# Text

REASONING_IN_TEXT = Defect(
    "Reasoning and its markers are left in the text",
    "worked-around",
    "Users see the model's thoughts, and JSON does not parse. relay sets them apart.",
    "Turn on the server's reasoning parser for this model.",
    {
        "llama.cpp": "Start llama-server with --jinja and --reasoning-format deepseek.",
        "vllm": "Start vLLM with the model's --reasoning-parser.",
    },
    probe="text",
)
CONTROL_TOKENS_IN_TEXT = Defect(
    "Control tokens or template markers are left in the text",
    "fail",
    "They become part of every answer.",
    "Serve the model with its own chat template, tokenizer and end-of-turn tokens.",
    probe="text",
)
OUTPUT_LOST = Defect(
    "The model wrote something, but the reply is empty",
    "fail",
    "The answer is lost, and is paid for.",
    "Have the server return as text whatever its parsers cannot read.",
)

# Tool calls

CALL_SWALLOWED = Defect(
    "What the tool parser cannot read is thrown away",
    "pass",
    "When the model botches a call, clients get an empty reply that looks complete.",
    "Retry empty replies, or use a model that is better at tools.",
    probe=WIRE_FORMAT,
)
CALL_AS_TEXT = Defect(
    "A tool call arrives as text",
    "fail",
    "Agents show the markup to the user, and never run the tool.",
    _PARSER_FIX,
    TOOL_PARSER_FIXES,
)
DAMAGED_NAME = Defect(
    "A tool's name is damaged, as by a control token",
    "fail",
    "No client can find the tool.",
    _PARSER_FIX,
)
BROKEN_ARGUMENTS = Defect(
    "A call's arguments are broken JSON",
    "fail",
    "No client can run the tool.",
    _PARSER_FIX,
)
EMPTY_ARGUMENTS = Defect(
    "A call's arguments are empty",
    "fail",
    "The tool runs without its input, or not at all.",
    _PARSER_FIX,
)
ODD_ARGUMENTS = Defect(
    "A call's arguments are not one JSON object in a string",
    "worked-around",
    "Clients raise an error when they parse them.",
    'Have the server encode them once, as a string, with "{}" for none.',
)
CUT_CALL_HIDDEN = Defect(
    "A cut call is reported complete",
    "fail",
    "Clients run the tool on half its arguments, or fail to parse them.",
    "Have the server keep the stop reason length, even if the reply has a call.",
)
NO_CALL_INDEX = Defect(
    "Streamed calls have no index",
    "worked-around",
    "The official SDK's stream helper raises an error.",
    "Have the server number a reply's calls from 0, in every delta.",
)
WRONG_CALL_INDEX = Defect(
    "Streamed calls have the wrong index",
    "worked-around",
    "The official SDK merges parallel calls into one broken call, or raises an error.",
    "Have the server number a reply's calls from 0, in every delta.",
)
CALL_HEAD_REPEATED = Defect(
    "A streamed call repeats its id or name",
    "worked-around",
    "The official SDK joins the copies, so the id or the name is wrong.",
    "Have the server send them in a call's first delta only.",
)
BAD_CALL_ID = Defect(
    "Calls have no id of their own",
    "worked-around",
    "Clients cannot match results to calls. relay makes ids up.",
    "Have the server give each call a unique id.",
)
CALLS_NOT_ANNOUNCED = Defect(
    "The stop reason does not say that tools were called",
    "worked-around",
    "Agents that go by the stop reason end without running the tool.",
    "Have the server give tool_calls or tool_use, or have the client look for calls itself.",
)
CALL_LOST = Defect(
    "The stop reason announces a call, but there is none",
    "fail",
    "Agents fail, or ask again without end.",
    _PARSER_FIX,
)
