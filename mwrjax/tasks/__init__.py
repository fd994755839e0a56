"""One recipe from data to result for each command."""
