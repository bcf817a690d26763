# Every key of version 1. Never edit this: it stands for the files that users have.
version: 1
default: primary
profiles:
  laptop:
    provider: openai-compatible
    model: m
    base_url: http://127.0.0.1:18999/v1
    api_key_env: MY_KEY
    identity: laptop
    context_window_tokens: 8000
    request_timeout_ms: 60000
    max_retries: 3
    max_steps: 10
    max_output_tokens: 4096
    progressive_tool_discovery: true
    available: {url: "http://127.0.0.1:18999/v1/models", ttl_ms: 30000}
    queue: {max_concurrent: 4, requests_per_minute: 60, affinity_mode: false, warmup: false}
    costs: {input_per_1m: 0.1, output_per_1m: 0.4}
    provider_options: {temperature: 0}
  sonnet:
    provider: claude-code
    model: sonnet
    executable: claude
    cwd: .
    maxOutputBytes: 1000000
    isolate: false
    environment: {ANTHROPIC_API_KEY: null}
    available: {command: ["true"]}
  primary:
    kind: composite
    candidates: [laptop, sonnet, "anthropic:claude-sonnet-4-6"]
recipes:
  triage:
    description: Label a bug report
    profile: primary
    system: You label bug reports for {{ team }}.
    prompt: "Label this report: {{ input }}"
    vars: {team: the storage team}
    schema: {type: object, properties: {label: {enum: [bug, question]}}, required: [label]}
    tools: [add]
    max_output_tokens: 256
tools:
  add:
    description: Add two numbers.
    input_schema: {type: object, properties: {a: {type: number}, b: {type: number}}, required: [a, b]}
    command: [python3, add.py]
    keywords: [add, sum]
    approval: ask
    timeout_ms: 60000
  scale:
    python: tools.py:scale
    approval: auto
mcp_servers:
  files: {command: [my-mcp-server, --root, .], environment: {DEBUG: "1"}}
  remote: {url: "http://127.0.0.1:18998/mcp"}
