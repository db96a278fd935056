"""The one place that hooks into a language model. Layer N is the output of block N, from 0."""
