"""The calls to Azure. Only `Azure.account` imports this."""
