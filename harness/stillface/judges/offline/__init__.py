"""The offline judge: small heads on a pretrained sentence encoder, fitted on model-labelled examples."""
