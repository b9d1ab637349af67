"""What opens over the main screen. Each is imported when it is first needed."""
