"""The bodies of the commands. Each is imported only when its command runs."""
