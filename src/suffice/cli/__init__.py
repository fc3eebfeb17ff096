"""The command line, which parses options, calls the workflows and presents their results."""
