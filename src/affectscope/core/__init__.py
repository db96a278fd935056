"""What every floor shares: types, errors, statistics, prose, files, charts and pages."""
