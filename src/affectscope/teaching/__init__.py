"""`affectscope teach`: from labelled replies to a risk file, and a report on how good it is."""
