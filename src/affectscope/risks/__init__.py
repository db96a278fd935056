"""From readings to verdicts: the rubric, and what every report on it shares."""
