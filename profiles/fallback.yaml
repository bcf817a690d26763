# A local model if it is up, then a Claude Code login, then the paid API.
default: primary
profiles:
  studio:
    provider: lm-studio
    model: google/gemma-3-12b
    available: {url: "http://localhost:1234/v1/models", ttl_ms: 30000}
  claude:
    provider: claude-code
    model: sonnet
    environment: {ANTHROPIC_API_KEY: null}   # or the key would be billed in place of the login
  api:
    provider: anthropic
    model: claude-sonnet-4-6
    max_output_tokens: 4096
    queue: {max_concurrent: 4, requests_per_minute: 50}
    costs: {input_per_1m: 3, output_per_1m: 15}
  primary:
    kind: composite
    candidates: [studio, claude, api]
