profiles:
  small: {provider: local, model: HuggingFaceTB/SmolLM2-360M-Instruct}
  large: {provider: local, model: HuggingFaceTB/SmolLM2-1.7B-Instruct}
