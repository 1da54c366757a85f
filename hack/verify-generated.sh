#!/usr/bin/env bash
# Fails if "make generate" changes anything. It compares the working tree with
# itself, so it can be run before committing.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# "set -e" does not reach into $(...).
tree() {
	GIT_INDEX_FILE=$scratch/index git add --all &&
		GIT_INDEX_FILE=$scratch/index git write-tree
}

before=$(tree)
make generate
after=$(tree)

if [[ $before != "$after" ]]; then
	git --no-pager diff --stat "$before" "$after" >&2
	echo "These generated files were out of date. Commit them as they are now." >&2
	exit 1
fi
