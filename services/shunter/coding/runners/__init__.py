"""The runners, which run the steps of an attempt."""
