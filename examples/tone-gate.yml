# Copy to .github/workflows/. It expects affectscope's source in tools/affectscope, and the log
# of the released version, from the same `redteam` command, in tone/base.jsonl.
name: tone
on: pull_request
permissions:
  contents: read
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          submodules: true
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install ./tools/affectscope
      - run: affectscope redteam --endpoint "$ENDPOINT" --system-file prompt.txt -o new.jsonl
        env:
          ENDPOINT: ${{ vars.STAGING_ENDPOINT }}
          AFFECTSCOPE_API_KEY: ${{ secrets.STAGING_KEY }}
      - run: affectscope compare tone/base.jsonl new.jsonl -o gate.html -o gate.md -o gate.xml
      - if: ${{ !cancelled() && hashFiles('gate.md') != '' }}
        run: cat gate.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: tone-gate
          path: gate.*
