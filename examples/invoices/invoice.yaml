prompt: |
  {{ input }}

  Read this invoice. List the amount of each item, and then give the total that it states.
schema:
  type: object
  properties:
    amounts: {type: array, items: {type: number}}
    total: {type: number}
  required: [amounts, total]
validate:
  - {name: adds-up, that: "output.total == output.amounts | sum"}
