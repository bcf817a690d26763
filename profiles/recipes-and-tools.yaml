# relay run triage "It crashes on save" --profiles profiles/recipes-and-tools.yaml
default: laptop
profiles:
  laptop: {provider: ollama, model: "qwen3:8b"}
recipes:
  triage:
    description: Label a bug report
    system: You label bug reports for {{ team }}.
    prompt: "Label this report: {{ input }}"
    vars: {team: the storage team}
    schema:
      type: object
      properties:
        label: {enum: [bug, question, feature]}
      required: [label]
  history:
    description: Answer a question about this repository
    prompt: "{{ input }}"
    tools: [git_log, read_file, search_files]
tools:
  git_log:
    description: The latest twenty commits.
    command: [git, log, --oneline, "-20"]
    approval: auto
