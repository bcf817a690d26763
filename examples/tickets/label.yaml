system: |-
  You sort a shop's support tickets.
  delivery: parcels, couriers and tracking.
  payment: charges, invoices and refunds.
  account: passwords and signing in.
prompt: "Ticket: {{ input }}"
schema:
  type: object
  properties:
    category: {enum: [delivery, payment, account]}
  required: [category]
