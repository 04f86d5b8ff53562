# The command line, which uses only the public headers.
