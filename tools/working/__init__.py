"""For `lb work`. `shift` runs the client's worker until a signal; a `function` or a `command` runs each job."""
