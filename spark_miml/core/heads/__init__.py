"""What a trained model scores with: measures of a bag, the heads that read them, and their mix."""
