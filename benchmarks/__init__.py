"""Speed and accuracy beside the peers. docs/speed.md and docs/accuracy.md give each command and its results."""
