"""What a cloud must offer, and the code that all clouds share to offer it."""
