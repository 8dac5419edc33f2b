# A public HTTPS endpoint for a gated model. Tokens and the certificate stay in Key Vault.
name: azllama
cloud: azure
region: eastus
pools:
  llm:
    nodes: {min: 1, max: 4}
    scale_on: {requests: 120}
    secrets:
      HF_TOKEN: https://example-vault.vault.azure.net/secrets/hf-token
    serve:
      model: meta-llama/Llama-3.1-70B-Instruct
      context: 8192
      expose: public
      allow_from: [203.0.113.0/24]
      api_key: https://example-vault.vault.azure.net/secrets/llama-key
      certificate: https://example-vault.vault.azure.net/certificates/llama
access:
  ssh_from: [203.0.113.0/24]
