"""From failing rows to findings: rules, smallest cases and repro scripts."""
