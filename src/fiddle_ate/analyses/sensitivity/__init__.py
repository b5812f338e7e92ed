"""How strong unmeasured confounding would have to be to change the result."""
