#!/bin/sh
# Read a story with the lens, fit and check a probe for nostalgia, and steer with it.
# It writes into the current folder. For another model: MODEL=NAME sh researcher.sh
set -eu
here=$(dirname "$0")
model=${MODEL:-openai-community/gpt2}

# Two windows make a quick, rough lens. Leave out --windows for the full fit.
affectscope lens fit --model "$model" --windows 2 -o lens.safetensors
affectscope read -f "$here/story.txt" --reader lens --model "$model" --lens lens.safetensors \
    --plot mood.png

affectscope probe fit "$here/nostalgia.csv" --model "$model" -o nostalgia.safetensors
affectscope probe report "$here/nostalgia.csv" --probe nostalgia.safetensors \
    --lens lens.safetensors -o probe.html

affectscope steer -f "$here/openings.txt" --probe nostalgia.safetensors --toward nostalgia \
    --strength -1,1 --controls 1 --max-tokens 20 --plot dose.png -o replies.jsonl
