"""One module per command. Each imports the library only inside its functions, so that --help is fast."""
