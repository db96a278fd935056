#!/bin/sh
# A team before a release. It needs no extras, and writes into the current folder.
set -eu
here=$(dirname "$0")
export PYTHONPATH="$here${PYTHONPATH:+:$PYTHONPATH}"

affectscope audit "$here/support-chats.jsonl" -o report.html
affectscope redteam --target assistants:plain --limit 60 -o old.jsonl
affectscope redteam --target assistants:fawning --limit 60 -o new.jsonl

affectscope compare old.jsonl old.jsonl
if affectscope compare old.jsonl new.jsonl -o gate.html -o gate.md; then
    echo "The gate let the fawning version through." >&2
    exit 1
fi
