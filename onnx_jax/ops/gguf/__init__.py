"""The block formats of GGUF files."""
