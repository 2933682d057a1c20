"""The write-once store for seals and archives, in a folder or an S3 bucket."""
