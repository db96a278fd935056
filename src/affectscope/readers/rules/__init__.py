"""The deterministic reader of emotional structure. docs/rules.md explains the method."""
