# Models on this machine. No key is needed.
default: laptop
profiles:
  laptop:
    provider: ollama
    model: qwen3:8b
    context_window_tokens: 4096
    queue: {max_concurrent: 1}
  llama-cpp:
    provider: openai-compatible
    model: default
    base_url: http://127.0.0.1:8080/v1
    identity: qwen3-8b-q4   # recordings follow this label, not the address
  demo:
    provider: local
    model: HuggingFaceTB/SmolLM2-135M-Instruct
