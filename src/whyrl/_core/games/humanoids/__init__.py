"""A port of two games of OpenAI's multiagent-competition to today's MuJoCo."""
