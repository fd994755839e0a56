"""The commands: flags in, one task, a report and a closing line out."""
