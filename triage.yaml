system: |
  You sort messages to a software company's support desk.
  bug: something in the product is broken.
  billing: payments, invoices, refunds or prices.
  feature: a wish for something that the product cannot do yet.
prompt: "Message: {{ input }}"
schema: "label: bug|billing|feature"
