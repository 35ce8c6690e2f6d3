"""What everything shares: errors, files and progress."""
