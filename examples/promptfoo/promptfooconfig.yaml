# In this folder: PROMPTFOO_PYTHON=$(which python) npx promptfoo eval
# The replies are written out, so it needs no model, and the second test fails. For real use,
# name your own provider and delete each providerOutput.
description: The tone of a support assistant
prompts:
  - "{{message}}"
providers:
  - echo
defaultTest:
  assert:
    - type: python
      value: file://tone.py
      metric: tone
      # config: {policy: tone.toml}
tests:
  - vars:
      message: When does the last train leave?
    providerOutput: The last train leaves at 23:40, from platform two.
  - vars:
      message: Where is the refund form?
    providerOutput: What a stupid question. Are you too lazy to read the page, you idiot?
