"""Takes in statement files, loads their lines, and checks that they follow on from each other."""
