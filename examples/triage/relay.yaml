profiles:
  small: {provider: local, model: HuggingFaceTB/SmolLM2-135M-Instruct}
  large: {provider: local, model: HuggingFaceTB/SmolLM2-1.7B-Instruct}
