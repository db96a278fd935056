"""The verdict inside evaluation tools. Each module imports its own tool, and nothing else does."""
