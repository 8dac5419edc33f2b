"""What calls Google Cloud's API. Only this folder imports its SDK."""
