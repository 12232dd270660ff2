"""What a transformers model needs: loading it, its tokens, and a network on those."""
