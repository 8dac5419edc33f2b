"""What calls OpenStack's API. Only this folder imports its SDK."""
