"""Stock Gymnasium dynamics, computed for all lanes at once."""
