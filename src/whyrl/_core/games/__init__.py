"""Games that need an adapter. Each is a Gymnasium environment for one player, with the others inside it."""
