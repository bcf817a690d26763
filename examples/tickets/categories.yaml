steps:
  - name: found
    group_by: []
    prompt: |
      {{ input }}

      Name the three main topics of these support tickets, in one word each.
    schema:
      type: object
      properties:
        topics: {type: array, items: {type: string}, minItems: 3, maxItems: 3}
      required: [topics]
