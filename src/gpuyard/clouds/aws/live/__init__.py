"""What calls AWS's API. Only this folder imports its SDK."""
