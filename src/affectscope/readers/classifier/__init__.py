"""A small encoder with several heads. docs/classifier.md is its model card."""
