"""What several families of passes share. No family imports another."""
