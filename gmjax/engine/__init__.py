"""Running an agent over worlds: encoding, and the one episode program."""
