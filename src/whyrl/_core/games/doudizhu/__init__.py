"""DouDizhu, with the rules and observations of DouZero."""
