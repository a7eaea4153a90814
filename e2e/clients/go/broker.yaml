# The suite expects a standalone broker, with this one change that its own standalone.conf makes.
maxMessageBytes: 1048576
