"""Many runs from one command: problems by seeds, or a search of hyperparameters."""
