"""The probe of risks: a reply's faults, from the states of its sentences."""
