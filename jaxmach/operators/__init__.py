"""Arrays in, arrays out: pure functions that jit, vmap and differentiate."""
