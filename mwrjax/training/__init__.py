"""The one training loop: its step, its optimizers and its hooks. Nothing here touches a file."""
