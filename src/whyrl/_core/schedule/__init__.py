"""How a run spends its steps and its time. No other package divides a budget."""
