"""One package for each kind of agent program. They know neither history nor the screen."""
