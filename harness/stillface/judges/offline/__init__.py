"""The offline judge: small heads on a pretrained sentence encoder, fitted on model-labelled examples."""

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
ENCODER_REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
