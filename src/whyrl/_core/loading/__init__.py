"""From an agent and an environment, in the forms that people have them, to a task."""
