"""What calls Azure's API. Only this folder imports its SDK."""
