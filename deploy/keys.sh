#!/bin/sh
# Give Prometheus an operator's key unless it has a valid one, then run `affectscope keys "$@"`.
# It is also the first key, without which no replica starts.
set -eu

valid() {
    [ -s "$SCRAPE_KEY_FILE" ] &&
        grep -qs "$(tr -d '\n' <"$SCRAPE_KEY_FILE" | sha256sum | cut -d' ' -f1)" "$AFFECTSCOPE_KEYS"
}

if ! valid; then
    affectscope keys add --operator >"$SCRAPE_KEY_FILE"
    # Prometheus runs as another user. No other container mounts this volume.
    chmod 644 "$SCRAPE_KEY_FILE"
fi
[ $# = 0 ] || exec affectscope keys "$@"
