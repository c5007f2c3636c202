"""Playing policies on unseen episodes, comparing them, and drawing them."""
