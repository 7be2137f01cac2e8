"""What runs beside the workers: the sealer, and the scorers of challengers."""
