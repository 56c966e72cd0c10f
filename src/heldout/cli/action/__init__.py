"""The GitHub Action: runs one command, then tells the runner and the pull request."""
